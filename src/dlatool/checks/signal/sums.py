"""Accumulates the sums that show how much of its reference's signal an output keeps."""

from typing import NamedTuple

import numpy as np

from dlatool.checks.signal.blocks import BlockIndex, block_indices, channels_in_block, in_shares
from dlatool.checks.signal.profile import ChannelGroup, SignalProfile
from dlatool.checks.signal.thresholds import MIN_VALUES, ROUNDING_OF_PEAK, ROUNDING_OF_VALUES
from dlatool.tensors.placement import Array

# A finding has faded if less than the first share of it is left, and is gone below the second.
_FADED = 0.6
_GONE = 0.1
# A part of a sample is wiped out if it has this many findings, and all are gone.
_MIN_FINDINGS_TO_WIPE_OUT = 5
# Where a detector sees no object its class scores mean nothing, and a weaker one can vanish.
_STRONG_SCORE = 0.75


class SampleSums(NamedTuple):
    """Holds the sums of one group of channels. Each array has a figure for every sample."""

    error: Array  # the energy of the difference
    energy: Array  # of the reference
    output_energy: Array
    peak: Array  # of the reference
    # The same energies, about the sample's own mean. They are zero if it has too few values.
    varying_error: Array
    variation: Array
    output_variation: Array
    signal: Array  # the reference's energy about the baseline
    swing: Array  # the furthest that either side gets from the baseline
    # Where either side is confident: the error, and the energy of the side that is further out.
    confident_error: Array
    confident_energy: Array
    findings: Array  # how many confident values the reference has
    faded: Array  # how many of those have faded
    is_wiped_out: Array  # whether the findings are all gone, in the whole group or in one channel
    zeros: Array  # how many of the reference's values are zero
    # The energy of the change from the previous sample, and the product of both sides' changes.
    change: Array
    output_change: Array
    common_change: Array

    def rounding(self, group: ChannelGroup) -> Array:
        """Returns the energy that is too small to be a signal."""
        energy: Array = ROUNDING_OF_VALUES**2 * self.energy + ROUNDING_OF_PEAK**2 * group.count
        return energy

    def is_significant(self, group: ChannelGroup) -> bool:
        """Says whether the reference is more than the rounding of the output's peak."""
        return bool(self.energy.mean() > ROUNDING_OF_PEAK**2 * group.count)


class _Cells:
    """Holds sums for each sample and channel. Values are measured from the baseline."""

    def __init__(self, samples: int, channels: int) -> None:
        shape = (samples, channels)
        self.reference_sums = np.zeros(shape)
        self.reference_squares = np.zeros(shape)
        self.output_sums = np.zeros(shape)
        self.output_squares = np.zeros(shape)
        self.errors = np.zeros(shape)
        self.confident_errors = np.zeros(shape)
        self.confident_squares = np.zeros(shape)
        self.reference_changes = np.zeros(shape)
        self.output_changes = np.zeros(shape)
        self.common_changes = np.zeros(shape)
        self.findings = np.zeros(shape)
        self.faded = np.zeros(shape)
        self.gone = np.zeros(shape)
        self.zeros = np.zeros(shape)
        self.peak = np.zeros(shape)
        self.swing = np.zeros(shape)


class SignalSums:
    """Accumulates one output against its reference, by sample, by group and by channel."""

    def __init__(self, profile: SignalProfile, tracks_changes: bool = True) -> None:
        """Tracking the changes between samples takes a copy of one sample."""
        self.profile = profile
        self.samples = 0
        # For each axis and channel: the sum and the energy of the output, and of its error.
        self.by_axis = [np.zeros((4, len(axis.mean))) for axis in profile.axes]
        # For each channel, over all the samples.
        self.findings = np.zeros(len(profile.baseline))
        self.faded = np.zeros(len(profile.baseline))
        self.still_confident = np.zeros(len(profile.baseline))
        self._by_group = np.zeros((len(profile.groups), len(SampleSums._fields), profile.shape[0]))
        self._tracks_changes = tracks_changes
        self._previous: tuple[Array, ...] = ()  # the last sample of the output and the reference

    def for_group(self, index: int) -> SampleSums:
        return SampleSums(*self._by_group[index])

    def add(self, output: Array, reference: Array) -> None:
        """Takes the next whole samples of both."""
        profile = self.profile
        output = profile.as_samples(output)
        reference = profile.as_samples(reference)
        cells = _Cells(len(output), len(profile.baseline))
        if self._tracks_changes and not self._previous:
            self._previous = output[:1], reference[:1]
        rows = slice(self.samples, self.samples + len(output))
        with np.errstate(all="ignore"):
            for index in block_indices(output.shape):
                actual = in_shares(output[index], profile.peak)
                expected = in_shares(reference[index], profile.peak)
                previous = [in_shares(sample[index], profile.peak) for sample in self._previous]
                self._add_to_axes(actual, expected, index)
                self._add_to_cells(cells, actual, expected, previous, index)
            for number, group in enumerate(profile.groups):
                self._by_group[number, :, rows] = self._sum_group(cells, group)
        self.findings += cells.findings.sum(axis=0)
        self.faded += cells.faded.sum(axis=0)
        self.samples = rows.stop
        if self._tracks_changes:
            self._previous = output[-1:].copy(), reference[-1:].copy()

    def _add_to_axes(self, actual: Array, expected: Array, index: BlockIndex) -> None:
        errors = actual - expected
        for row, values in enumerate((actual, actual * actual, errors, errors * errors)):
            by_element = values.sum(axis=0, keepdims=True)
            for axis, sums in enumerate(self.by_axis):
                channels, others = channels_in_block(index, axis, sums.shape[1])
                sums[row, channels] += by_element.sum(others)

    def _add_to_cells(
        self,
        cells: _Cells,
        actual: Array,
        expected: Array,
        previous: list[Array],
        index: BlockIndex,
    ) -> None:
        profile = self.profile
        axis = profile.channel_axis
        span = slice(None) if axis is None else index[axis + 1]

        def by_channel(values: Array) -> Array:
            if axis is None:
                return values.reshape(len(values), 1, -1)
            moved = np.moveaxis(values, axis + 1, 1)
            return np.ascontiguousarray(moved).reshape(*moved.shape[:2], -1)

        def add_energy(total: Array, values: Array) -> None:
            total[:, span] += np.einsum("ijk,ijk->ij", values, values)

        actual = by_channel(actual)
        expected = by_channel(expected)
        if previous:
            output_changes = np.diff(actual, axis=0, prepend=by_channel(previous[0]))
            reference_changes = np.diff(expected, axis=0, prepend=by_channel(previous[1]))
            add_energy(cells.output_changes, output_changes)
            add_energy(cells.reference_changes, reference_changes)
            cells.common_changes[:, span] += np.einsum(
                "ijk,ijk->ij", output_changes, reference_changes
            )
        cells.zeros[:, span] += np.count_nonzero(expected == 0, axis=2)
        self._add_findings(cells, actual, expected, span)
        cells.peak[:, span] = np.maximum(cells.peak[:, span], np.abs(expected).max(axis=2))
        baseline = profile.baseline[span, np.newaxis]
        actual = actual - baseline
        expected = expected - baseline
        errors = actual - expected
        cells.output_sums[:, span] += actual.sum(axis=2)
        cells.reference_sums[:, span] += expected.sum(axis=2)
        add_energy(cells.output_squares, actual)
        add_energy(cells.reference_squares, expected)
        add_energy(cells.errors, errors)
        further = np.maximum(np.abs(actual), np.abs(expected))
        cells.swing[:, span] = np.maximum(cells.swing[:, span], further.max(axis=2))
        is_confident = further >= profile.confident[span, np.newaxis]
        if is_confident.any():
            add_energy(cells.confident_errors, errors * is_confident)
            add_energy(cells.confident_squares, further * is_confident)

    def _add_findings(self, cells: _Cells, actual: Array, expected: Array, span: slice) -> None:
        profile = self.profile
        baseline = profile.baseline[span]
        are_logits = profile.are_logits[span]
        every_channel = np.arange(len(baseline))[:, np.newaxis]

        def is_finding(values: Array, channels: Array) -> Array:
            is_far_out = np.abs(values - baseline[channels]) >= profile.confident[span][channels]
            return np.where(are_logits[channels], values > 0, is_far_out)

        found = np.nonzero(is_finding(expected, every_channel))
        samples, channels, _ = found
        found_actual = actual[found]
        found_expected = expected[found]
        np.add.at(self.still_confident[span], channels, is_finding(found_actual, channels))
        kept = np.where(
            are_logits[channels],
            _sigmoid(found_actual * profile.peak) / _sigmoid(found_expected * profile.peak),
            (found_actual - baseline[channels]) / (found_expected - baseline[channels]),
        )
        np.add.at(cells.findings[:, span], (samples, channels), 1)
        np.add.at(cells.faded[:, span], (samples, channels), kept < _FADED)
        np.add.at(cells.gone[:, span], (samples, channels), kept < _GONE)

    def _sum_group(self, cells: _Cells, group: ChannelGroup) -> SampleSums:
        profile = self.profile
        members = group.members
        values_per_cell = group.count // len(members)
        baseline = profile.baseline[members]

        def total(values: Array) -> Array:
            summed: Array = values[:, members].sum(axis=1)
            return summed

        def about_zero(squares: Array, sums: Array) -> Array:
            shifts = 2 * baseline * sums[:, members] + values_per_cell * baseline**2
            energy: Array = np.maximum(total(squares) + shifts.sum(axis=1), 0)
            return energy

        def about_own_mean(squares: Array, sums: Array) -> Array:
            if values_per_cell >= MIN_VALUES:
                energy_of_means = total(sums**2) / values_per_cell
            elif group.count >= MIN_VALUES:
                energy_of_means = total(sums) ** 2 / group.count
            else:
                energy_of_means = total(squares)
            energy: Array = np.maximum(total(squares) - energy_of_means, 0)
            return energy

        findings = total(cells.findings)
        are_wiped_out = _is_wiped_out(cells.findings, cells.gone)
        if group.has_scores:
            are_wiped_out &= cells.peak >= _STRONG_SCORE * profile.unit
        return SampleSums(
            error=total(cells.errors),
            energy=about_zero(cells.reference_squares, cells.reference_sums),
            output_energy=about_zero(cells.output_squares, cells.output_sums),
            peak=cells.peak[:, members].max(axis=1),
            varying_error=about_own_mean(cells.errors, cells.output_sums - cells.reference_sums),
            variation=about_own_mean(cells.reference_squares, cells.reference_sums),
            output_variation=about_own_mean(cells.output_squares, cells.output_sums),
            signal=total(cells.reference_squares),
            swing=cells.swing[:, members].max(axis=1),
            confident_error=total(cells.confident_errors),
            confident_energy=total(cells.confident_squares),
            findings=findings,
            faded=total(cells.faded),
            is_wiped_out=(total(are_wiped_out) > 0) | _is_wiped_out(findings, total(cells.gone)),
            zeros=total(cells.zeros),
            common_change=total(cells.common_changes),
            change=total(cells.reference_changes),
            output_change=total(cells.output_changes),
        )


def _is_wiped_out(findings: Array, gone: Array) -> Array:
    is_wiped_out: Array = (findings >= _MIN_FINDINGS_TO_WIPE_OUT) & (gone == findings)
    return is_wiped_out


def _sigmoid(logits: Array) -> Array:
    probabilities: Array = 1 / (1 + np.exp(-logits))
    return probabilities
