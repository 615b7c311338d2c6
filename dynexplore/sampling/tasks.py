"""The task text at each step of a dataset."""

from dynexplore.data.texts import StepTexts

Tasks = StepTexts
