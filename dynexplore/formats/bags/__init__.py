"""MCAP files and ROS bags: topics with clocks of their own, lined up into steps.

``reading`` has the whole way. Files give an index and the bytes of messages (``files/``), decoders make columns of
those (``decoders/``), ``choosing`` says which columns make a field, and ``timing`` which message each step holds.
"""
