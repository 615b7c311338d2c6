"""The faults of recording: data that reads well and is wrong. Each check judges one `Examination`."""
