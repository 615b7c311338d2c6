"""The explorer. It is one widget: the kernel writes each tab as HTML, and the browser runs the review by itself.

Imports run one way: ``explorer``, then ``tabs``, ``controls`` and ``core``. The browser's side is in ``js``.
"""
