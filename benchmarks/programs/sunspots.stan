data {
  int N;
  vector[N] y;
}
parameters {
  real<lower=0> a, b;
}
model {
  y ~ gamma(a, 1 / b);
}
