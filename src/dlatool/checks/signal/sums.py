"""The sums by which an output's signal is judged, gathered as its samples come."""

from typing import NamedTuple

import numpy as np

from dlatool.checks.signal.channel_groups import MIN_VALUES, Index, along, block_indices, in_shares
from dlatool.checks.signal.profile import (
    ROUNDING_OF_PEAK,
    ROUNDING_OF_VALUES,
    ChannelGroup,
    SignalProfile,
)
from dlatool.tensors.placement import Array

# A confident value of the reference, a finding, has faded if less than this share of it is left.
_FADED = 0.6
# A part of a sample is blinded if it has this many findings, and none keeps this share.
_MIN_BLINDED_FINDINGS, _BLINDED = 5, 0.1
# Where a detector sees no object its class scores mean nothing, and a weaker one can vanish.
_STRONG_SCORE = 0.75


class SampleSums(NamedTuple):
    """For one group of channels. Each array has a figure for every sample."""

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
    is_blinded: Array  # whether they are all gone, in the whole group or in one channel
    zeros: Array  # how many of the reference's values are zero
    # The energy of the change from the sample before, and the product of both sides' changes.
    change: Array
    output_change: Array
    common_change: Array

    def rounding(self, group: ChannelGroup) -> Array:
        """The energy that is too small to be a signal."""
        energy: Array = ROUNDING_OF_VALUES**2 * self.energy + ROUNDING_OF_PEAK**2 * group.count
        return energy

    def is_significant(self, group: ChannelGroup) -> bool:
        """Whether the reference is more than the rounding of the output's peak."""
        return bool(self.energy.mean() > ROUNDING_OF_PEAK**2 * group.count)


class _Cells:
    """For each sample and channel, sums of how far the values are from the baseline."""

    def __init__(self, samples: int, channels: int) -> None:
        sums = np.zeros((16, samples, channels))
        self.theirs, self.ours, self.their_squares, self.our_squares, self.errors = sums[:5]
        self.confident_errors, self.confident_squares = sums[5:7]
        self.their_changes, self.our_changes, self.common_changes = sums[7:10]
        self.findings, self.faded, self.gone, self.zeros = sums[10:14]
        self.peak, self.swing = sums[14:]


class SignalSums:
    def __init__(self, profile: SignalProfile, tracks_changes: bool = True) -> None:
        """Tracking the changes between samples takes a copy of one."""
        self.profile, self._tracks_changes = profile, tracks_changes
        self._by_group = np.zeros((len(profile.groups), len(SampleSums._fields), profile.shape[0]))
        # For each axis and channel: the sum and the energy of the output, and of its error.
        self.by_axis = [np.zeros((4, len(axis.mean))) for axis in profile.axes]
        # For each channel, over all the samples.
        self.findings, self.faded, self.still_confident = np.zeros((3, len(profile.baseline)))
        self._previous: tuple[Array, Array] | None = None
        self.samples = 0

    def of_group(self, at: int) -> SampleSums:
        return SampleSums(*self._by_group[at])

    def add(self, output: Array, reference: Array) -> None:
        """Take the next whole samples of both."""
        profile = self.profile
        output, reference = profile.as_samples(output), profile.as_samples(reference)
        cells = _Cells(len(output), len(profile.baseline))
        previous = self._previous or (output[:1], reference[:1]) if self._tracks_changes else None
        rows = slice(self.samples, self.samples + len(output))
        with np.errstate(all="ignore"):
            for index in block_indices(output.shape):
                ours = in_shares(output[index], profile.peak)
                theirs = in_shares(reference[index], profile.peak)
                before = [in_shares(sample[index], profile.peak) for sample in previous or ()]
                self._add_to_axes(ours, theirs, index)
                self._add_to_cells(cells, ours, theirs, before, index)
            for at, group in enumerate(profile.groups):
                self._by_group[at, :, rows] = self._gathered(cells, group)
        self.findings += cells.findings.sum(axis=0)
        self.faded += cells.faded.sum(axis=0)
        self.samples = rows.stop
        if self._tracks_changes:
            self._previous = output[-1:].copy(), reference[-1:].copy()

    def _add_to_axes(self, ours: Array, theirs: Array, index: Index) -> None:
        errors = ours - theirs
        for row, values in enumerate((ours, ours * ours, errors, errors * errors)):
            by_element = values.sum(axis=0, keepdims=True)
            for at, sums in enumerate(self.by_axis):
                place, others = along(index, at, sums.shape[1])
                sums[row, place] += by_element.sum(others)

    def _add_to_cells(
        self,
        cells: _Cells,
        ours: Array,
        theirs: Array,
        before: list[Array],
        index: Index,
    ) -> None:
        profile, axis = self.profile, self.profile.channel_axis
        place = slice(None) if axis is None else index[axis + 1]

        def by_channel(values: Array) -> Array:
            if axis is None:
                return values.reshape(len(values), 1, -1)
            moved = np.moveaxis(values, axis + 1, 1)
            return np.ascontiguousarray(moved).reshape(*moved.shape[:2], -1)

        def add_energy(total: Array, values: Array) -> None:
            total[:, place] += np.einsum("ijk,ijk->ij", values, values)

        ours, theirs = by_channel(ours), by_channel(theirs)
        if before:
            our_changes = np.diff(ours, axis=0, prepend=by_channel(before[0]))
            their_changes = np.diff(theirs, axis=0, prepend=by_channel(before[1]))
            add_energy(cells.our_changes, our_changes)
            add_energy(cells.their_changes, their_changes)
            cells.common_changes[:, place] += np.einsum("ijk,ijk->ij", our_changes, their_changes)
        cells.zeros[:, place] += np.count_nonzero(theirs == 0, axis=2)
        self._add_findings(cells, ours, theirs, place)
        cells.peak[:, place] = np.maximum(cells.peak[:, place], np.abs(theirs).max(axis=2))
        baseline = profile.baseline[place, np.newaxis]
        ours, theirs = ours - baseline, theirs - baseline
        errors = ours - theirs
        cells.ours[:, place] += ours.sum(axis=2)
        cells.theirs[:, place] += theirs.sum(axis=2)
        add_energy(cells.our_squares, ours)
        add_energy(cells.their_squares, theirs)
        add_energy(cells.errors, errors)
        further = np.maximum(np.abs(ours), np.abs(theirs))
        cells.swing[:, place] = np.maximum(cells.swing[:, place], further.max(axis=2))
        is_confident = further >= profile.confident[place, np.newaxis]
        if is_confident.any():
            add_energy(cells.confident_errors, errors * is_confident)
            add_energy(cells.confident_squares, further * is_confident)

    def _add_findings(self, cells: _Cells, ours: Array, theirs: Array, place: slice) -> None:
        profile = self.profile
        baseline, are_logits = profile.baseline[place], profile.are_logits[place]
        every_channel = np.arange(len(baseline))[:, np.newaxis]

        def is_finding(values: Array, channels: Array) -> Array:
            is_far_out = np.abs(values - baseline[channels]) >= profile.confident[place][channels]
            return np.where(are_logits[channels], values > 0, is_far_out)

        found = np.nonzero(is_finding(theirs, every_channel))
        samples, channels, _ = found
        our_values, their_values = ours[found], theirs[found]
        np.add.at(self.still_confident[place], channels, is_finding(our_values, channels))
        kept = np.where(
            are_logits[channels],
            _sigmoid(our_values * profile.peak) / _sigmoid(their_values * profile.peak),
            (our_values - baseline[channels]) / (their_values - baseline[channels]),
        )
        np.add.at(cells.findings[:, place], (samples, channels), 1)
        np.add.at(cells.faded[:, place], (samples, channels), kept < _FADED)
        np.add.at(cells.gone[:, place], (samples, channels), kept < _BLINDED)

    def _gathered(self, cells: _Cells, group: ChannelGroup) -> SampleSums:
        profile, members, in_the_group = self.profile, group.members, group.count
        in_a_cell = in_the_group // len(members)
        baseline = profile.baseline[members]

        def total(values: Array) -> Array:
            summed: Array = values[:, members].sum(axis=1)
            return summed

        def about_zero(squares: Array, sums: Array) -> Array:
            shifts = 2 * baseline * sums[:, members] + in_a_cell * baseline**2
            energy: Array = np.maximum(total(squares) + shifts.sum(axis=1), 0)
            return energy

        def about_own_mean(squares: Array, sums: Array) -> Array:
            if in_a_cell >= MIN_VALUES:
                of_means = total(sums**2) / in_a_cell
            elif in_the_group >= MIN_VALUES:
                of_means = total(sums) ** 2 / in_the_group
            else:
                of_means = total(squares)
            energy: Array = np.maximum(total(squares) - of_means, 0)
            return energy

        findings = total(cells.findings)
        are_blinded = _is_blinded(cells.findings, cells.gone)
        if group.holds_scores:
            are_blinded &= cells.peak >= _STRONG_SCORE * profile.unit
        return SampleSums(
            error=total(cells.errors),
            energy=about_zero(cells.their_squares, cells.theirs),
            output_energy=about_zero(cells.our_squares, cells.ours),
            peak=cells.peak[:, members].max(axis=1),
            varying_error=about_own_mean(cells.errors, cells.ours - cells.theirs),
            variation=about_own_mean(cells.their_squares, cells.theirs),
            output_variation=about_own_mean(cells.our_squares, cells.ours),
            signal=total(cells.their_squares),
            swing=cells.swing[:, members].max(axis=1),
            confident_error=total(cells.confident_errors),
            confident_energy=total(cells.confident_squares),
            findings=findings,
            faded=total(cells.faded),
            is_blinded=(total(are_blinded) > 0) | _is_blinded(findings, total(cells.gone)),
            zeros=total(cells.zeros),
            common_change=total(cells.common_changes),
            change=total(cells.their_changes),
            output_change=total(cells.our_changes),
        )


def _is_blinded(findings: Array, gone: Array) -> Array:
    is_blinded: Array = (findings >= _MIN_BLINDED_FINDINGS) & (gone == findings)
    return is_blinded


def _sigmoid(logits: Array) -> Array:
    probabilities: Array = 1 / (1 + np.exp(-logits))
    return probabilities
