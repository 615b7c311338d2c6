"""The faults of recording, in data that is readable but wrong. Every check works from one `Examination`."""
