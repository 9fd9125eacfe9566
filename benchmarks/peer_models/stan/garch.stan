data {
  int n_y;
  vector[n_y] y;
  real sigma1;
}
parameters {
  real mu;
  real<lower=0> alpha0;
  real<lower=0, upper=1> alpha1;
  real<lower=0, upper=1 - alpha1> beta1;
}
model {
  vector[n_y - 1] shock = alpha0 + alpha1 * square(y[:n_y - 1] - mu);
  vector[n_y] s2;
  s2[1] = square(sigma1);
  for (t in 2:n_y) s2[t] = fma(beta1, s2[t - 1], shock[t - 1]);
  y ~ normal(mu, sqrt(s2));
}
