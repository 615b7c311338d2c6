"""MCAP files and ROS bags: topics with clocks of their own, lined up into steps.

Start with ``reading``, which calls the rest in this order:

1. ``files/`` index a recording, and fetch the bytes of its messages. ``decoders/`` make columns of those.
2. ``choosing`` says which members of which topics make each field.
3. ``contents`` reads their stamps and numbers in one pass, and ``streams`` puts the messages in the order of time.
4. ``deciding`` sets the steps and the joints, going by the first recordings.
5. ``aligning`` finds the message that each step holds, and ``reader`` serves the rows.
"""
