"""Which steps are usable, which anchor an index stands for, and why a slot is masked."""
