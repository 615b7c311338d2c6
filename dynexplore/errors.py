"""The exceptions that dynexplore adds. Each subclasses the built-in that a caller would catch."""


class DatasetError(ValueError):
    """A dataset is damaged, is of no known layout, or points outside its folder."""


class DatasetChangedError(DatasetError):
    """A file was deleted, replaced or edited after its dataset was opened."""


class FetchError(ConnectionError):
    """Part of a dataset at a URL could not be fetched. That says nothing about the data, so try again."""


class TrajectoryError(ValueError):
    """A store cannot hold this trajectory. The writer that refused it is as it was."""


class StoreLockedError(FileExistsError, RuntimeError):
    """Another writer has the folder open."""


class DataUnavailableError(RuntimeError):
    """No step is eligible under the spec."""


class DataBudgetExhaustedError(RuntimeError):
    """The eligible episodes have too little credit left for a whole batch. Nothing was charged."""


class ProducerError(RuntimeError):
    """An engine's producer raised, ended, hung or was killed."""


class AuditError(AssertionError):
    """An audit that had to be clean has findings."""


class RankError(RuntimeError, ValueError):
    """A step that all ranks take together failed on at least one. Every rank raises the same message."""


class DataLossWarning(UserWarning):
    """Training is about to start on a dataset of which something is lost or unreadable."""
