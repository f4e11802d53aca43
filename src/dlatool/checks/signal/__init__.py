"""Finds the parts of an output that have lost their signal, which a tolerance could miss.

`profile` studies the reference, `sums` accumulates the output against it, and `loss` decides.

- An energy is a sum of squares. Values are in shares of the reference's peak, so none overflows.
- A loss is the energy of a part's error over the energy of what varies in that part. It is 0 if
  the part is right, and 1 if it is no better than a constant.
- A finding is a confident value of the reference, such as a detected object's score.
"""
