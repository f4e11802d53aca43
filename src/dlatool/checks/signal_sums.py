"""The sums by which an output's signal is judged, gathered as its samples come."""

import math
from typing import NamedTuple

import numpy as np

from dlatool.checks.channel_groups import MIN_VALUES, block_indices, in_shares, other_axes
from dlatool.checks.signal_profile import SignalProfile
from dlatool.tensors.placement import Array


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
    # The energies about the baseline.
    signal: Array
    output_signal: Array
    swing: Array  # the furthest that either side gets from the baseline
    # Where either side is confident: the error, and the energy of the side that is further out.
    confident_error: Array
    confident_energy: Array
    # The energy of the change from the sample before.
    change: Array
    output_change: Array


class _Cells:
    """For each sample and channel, sums of how far the values are from the baseline."""

    def __init__(self, samples: int, channels: int) -> None:
        sums = np.zeros((11, samples, channels))
        self.theirs, self.ours, self.their_squares, self.our_squares, self.errors = sums[:5]
        self.confident_errors, self.confident_squares = sums[5:7]
        self.their_changes, self.our_changes, self.peak, self.swing = sums[7:]


class SignalSums:
    def __init__(self, profile: SignalProfile, tracks_changes: bool = True) -> None:
        """Tracking the changes between samples takes a copy of one."""
        self.profile, self._tracks_changes = profile, tracks_changes
        self._by_group = np.zeros((len(profile.groups), len(SampleSums._fields), profile.shape[0]))
        # For each axis and channel: the sum and the energy of the output, and of its error.
        self.by_axis = [np.zeros((4, length)) for length in profile.shape[1:]]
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
                self._by_group[at, :, rows] = self._gathered(cells, group.members)
        self.samples = rows.stop
        if self._tracks_changes:
            self._previous = output[-1:].copy(), reference[-1:].copy()

    def _add_to_axes(self, ours: Array, theirs: Array, index: tuple[slice, ...]) -> None:
        errors = ours - theirs
        for row, values in enumerate((ours, ours * ours, errors, errors * errors)):
            by_element = values.sum(axis=0)
            for at, place in enumerate(index[1:]):
                self.by_axis[at][row, place] += by_element.sum(other_axes(at, by_element.ndim))

    def _add_to_cells(
        self,
        cells: _Cells,
        ours: Array,
        theirs: Array,
        before: list[Array],
        index: tuple[slice, ...],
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
            add_energy(cells.our_changes, np.diff(ours, axis=0, prepend=by_channel(before[0])))
            add_energy(cells.their_changes, np.diff(theirs, axis=0, prepend=by_channel(before[1])))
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

    def _gathered(self, cells: _Cells, members: Array) -> SampleSums:
        profile = self.profile
        in_a_cell = math.prod(profile.shape[1:]) // len(profile.baseline)
        in_the_group = in_a_cell * len(members)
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

        return SampleSums(
            error=total(cells.errors),
            energy=about_zero(cells.their_squares, cells.theirs),
            output_energy=about_zero(cells.our_squares, cells.ours),
            peak=cells.peak[:, members].max(axis=1),
            varying_error=about_own_mean(cells.errors, cells.ours - cells.theirs),
            variation=about_own_mean(cells.their_squares, cells.theirs),
            output_variation=about_own_mean(cells.our_squares, cells.ours),
            signal=total(cells.their_squares),
            output_signal=total(cells.our_squares),
            swing=cells.swing[:, members].max(axis=1),
            confident_error=total(cells.confident_errors),
            confident_energy=total(cells.confident_squares),
            change=total(cells.their_changes),
            output_change=total(cells.our_changes),
        )
