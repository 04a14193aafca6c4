// The seven-parameter DDM's log density at some points, each of which has its own parameters.
data {
  int N;
  vector[N] rt;
}
parameters {
  array[N] vector[7] p; // v, a, w, t0, sv, sw, st0
}
model {
  for (n in 1 : N) {
    target += wiener_lpdf(rt[n] | p[n, 2], p[n, 4], p[n, 3], p[n, 1], p[n, 5], p[n, 6], p[n, 7]);
  }
}
