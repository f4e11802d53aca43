// The best class, and its score. Of equal scores the lower class wins.
__global__ void decode(const float *scores, int *best, float *confidence, int classes) {
  int winner = 0;
  for (int at = 1; at < classes; at++)
    if (scores[at] > scores[winner]) winner = at;
  *best = winner;
  *confidence = scores[winner];
}
