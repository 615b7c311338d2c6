# `make docs` copies the pages to build/manual, so that links work as they do on a git host.
site_name: dynexplore
docs_dir: build/manual
use_directory_urls: false
exclude_docs: "*.py\n__pycache__"
hooks: [docs/reference_hook.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [docs/manual.css]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/reference_hook.py:SharedEntries]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 90
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Home: README.md
  - Guides:
      - docs/guides/train-a-policy.md
      - docs/guides/replace-your-loader.md
      - docs/guides/clean-a-dataset.md
      - docs/guides/why-a-policy-fails.md
      - docs/guides/bags-to-lerobot.md
      - docs/guides/mix-robots.md
      - docs/guides/dynamics-model.md
      - docs/guides/offline-rl.md
      - docs/guides/many-gpus.md
      - docs/guides/record.md
      - docs/guides/add-a-format.md
  - Topics:
      - docs/explorer.md
      - docs/datasets.md
      - docs/formats.md
      - docs/bags.md
      - docs/urls.md
      - docs/samples.md
      - docs/operations.md
      - docs/loader.md
      - docs/windows-and-contexts.md
      - docs/cleaning.md
      - docs/audits.md
      - docs/quality.md
      - docs/exporting.md
      - docs/recording.md
      - docs/store.md
      - docs/motions.md
      - docs/embodichain.md
      - docs/performance.md
      - docs/limits.md
  - Reference:
      - docs/reference/README.md
      - docs/reference/datasets.md
      - docs/reference/sampling.md
      - docs/reference/analysis.md
      - docs/reference/recording.md
      - docs/reference/views.md
      - docs/reference/errors.md
      - docs/reference/batches.md
      - docs/reference/glossary.md
  - Project:
      - CONTRIBUTING.md
      - CHANGELOG.md
