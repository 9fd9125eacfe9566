data {
  int n_y;
  vector[n_y] y;
}
parameters {
  real<lower=0> a, b;
}
model {
  y ~ gamma(a, 1 / b);
}
