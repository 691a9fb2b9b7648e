"""The sample stage: a space-filling design, built on the runs that are already stored."""

from typing import ClassVar

from pydantic import NonNegativeInt

from calibra import Description, Findings, Rehearsal, Space, Stage, StageContext, StageResult, StudyRecord, counted


class SampleResult(StageResult):
    runs: int
    """The design's size."""


class Sample(Stage):
    """A space-filling design and nothing else."""

    result_type: ClassVar[type[StageResult]] = SampleResult
    reads_outputs: ClassVar[bool] = False

    runs: NonNegativeInt = 100
    """The design's size, counting the space-filling runs that are already stored."""

    def budget(self, space: Space) -> int:
        return self.runs

    def own_seconds(self, rehearsal: Rehearsal) -> float:
        return rehearsal.storing(self.runs)

    def run(self, context: StageContext) -> SampleResult:
        return SampleResult(runs=context.design(self.runs))

    @staticmethod
    def findings(result: SampleResult, study: StudyRecord) -> Findings:
        methods = Description(f"A space-filling design of {counted(result.runs, 'run')} was made.")
        return Findings("Sample", methods=methods)
