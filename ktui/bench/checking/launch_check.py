"""The check of one launch: what is done to the arguments before it, and what is compared after."""

import numpy as np

from ktui.bench.checking.accuracy import ExpectedOutput
from ktui.bench.checking.compare_on_device import DeviceChecks, Findings, Results
from ktui.bench.checking.expected_results import ExpectedResults
from ktui.bench.checking.stray_writes import check_bands, check_unchanged
from ktui.bench.checking.verdict import Verdict, check_written
from ktui.bench.checking.verify import verify_results
from ktui.bench.inputs.device_inputs import ScheduleArguments
from ktui.core.states import Status
from ktui.devices.protocol import KernelFailure


class LaunchCheck:
    """Checks one schedule's launches. Call `prepare`, launch the kernel, and call `check`."""

    def __init__(
        self,
        arguments: ScheduleArguments,
        expected: ExpectedResults | None,
        device_checks: DeviceChecks,
    ) -> None:
        """With no `expected` results, outputs are only checked for NaNs and unwritten values."""
        self._arguments = arguments
        self._arrays = arguments.arrays
        self._inputs = arguments.host_inputs
        self._expected = expected
        self._outputs = expected.outputs if expected else {}
        self._device_checks = device_checks

    def prepare(self) -> None:
        """Restore the inputs and the guard bands, and poison the outputs."""
        exact_outputs = {}
        for array in self._arguments.with_role("output"):
            output = self._outputs.get(array.name)
            if output and output.exact:
                exact_outputs[array] = output
        self._device_checks.prepare(self._arrays.values(), exact_outputs.values())
        self._arguments.reset()
        # The usual poison is a NaN, but as an integer it could be the right answer.
        for array, output in exact_outputs.items():
            self._device_checks.poison(array, output)

    def check(self, on_host: bool = False) -> dict[str, float]:
        """Check the last launch, and return its largest errors. Raises KernelFailure if it failed.

        With `on_host`, the device's checker is not used.
        """
        if self._inputs.problem.verify:
            self.check_memory(on_host)
            self._verify()
            return {}
        results = {name: self._outputs.get(name) for name in self._inputs.results}
        findings = self._examine(results, on_host)
        self._check_memory(findings)
        compared = []
        for name, output in results.items():
            verdict = self._judge(name, findings)
            if verdict.reason:
                raise KernelFailure(Status.WRONG, verdict.reason)
            if output:
                compared.append(verdict)
        return _largest_errors(compared)

    def why_results_are_wrong(self) -> str:
        """Compare only the results that have expected values. Empty if they are right."""
        arrays = [self._arrays[name] for name in self._outputs]
        findings = self._device_checks.examine(arrays, self._outputs)
        for name in self._outputs:
            verdict = self._judge(name, findings)
            if verdict.reason:
                return verdict.reason
        return ""

    def check_memory(self, on_host: bool = False) -> None:
        """Raise KernelFailure if the kernel wrote outside its results and scratch buffers."""
        self._check_memory(self._examine({}, on_host))

    def checksums(self) -> list[int]:
        """Numbers that are the same for two launches whose results have the same bits."""
        return self._device_checks.checksums([self._arrays[name] for name in self._inputs.results])

    def blank_results(self) -> list[str]:
        """The results that a kernel would also get right by writing zeros, or nothing."""
        blank = []
        for name, actual in self._arguments.results().items():
            slot = self._arrays[name].slot
            without_work = np.zeros_like(actual)
            if slot.role == "inout":
                np.copyto(without_work, slot.array, where=actual != 0)
            output = self._outputs.get(name)
            if output is None:
                output = ExpectedOutput(name, actual, actual.dtype, None, None)
            if not output.check(without_work).reason:
                blank.append(name)
        return blank

    def _examine(self, results: Results, on_host: bool) -> Findings:
        if on_host:
            return Findings()
        return self._device_checks.examine(self._arrays.values(), results)

    def _check_memory(self, findings: Findings) -> None:
        """Check on the host those guard bands and inputs that the device did not find intact."""
        for name, array in self._arrays.items():
            if name not in findings.intact_bands:
                check_bands(array, fatal=self._arguments.device.info.on_host)
        for name, array in self._arrays.items():
            check_unchanged(array, within=findings.changes.get(name, array.body))

    def _verify(self) -> None:
        expected = self._expected.for_verify if self._expected else {}
        actual = self._arguments.results()
        reason = verify_results(self._inputs, self._arguments.config, actual, expected)
        if reason:
            raise KernelFailure(Status.WRONG, reason)

    def _judge(self, name: str, findings: Findings) -> Verdict:
        """The verdict on one result, once the reference has had its say on the tolerance."""
        verdict = findings.verdicts.get(name)
        if verdict is None:
            verdict = self._compare_on_host(name)
        while verdict.reason and self._expected and self._expected.reconsider(name, verdict):
            # The device's copies, and its verdicts on other results, rest on the old tolerances.
            self._device_checks.copies.free()
            findings.verdicts.clear()
            verdict = self._compare_on_host(name)
        return verdict

    def _compare_on_host(self, name: str) -> Verdict:
        actual = self._arrays[name].read()
        if name in self._outputs:
            return self._outputs[name].check(actual)
        return check_written(name, actual)


def _largest_errors(verdicts: list[Verdict]) -> dict[str, float]:
    if not verdicts:
        return {}
    return {
        "max_abs_error": max(verdict.max_abs_error for verdict in verdicts),
        "max_rel_error": max(verdict.max_rel_error for verdict in verdicts),
    }
