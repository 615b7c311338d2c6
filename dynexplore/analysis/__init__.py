"""Pure functions from datasets and samplers to tables. Nothing here draws or changes anything."""
