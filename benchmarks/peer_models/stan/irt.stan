data {
  int n_y, m_y;
  array[n_y, m_y] int y;
}
parameters {
  real<lower=0> sigma_theta, sigma_a, sigma_b;
  real mu_b;
  vector<multiplier=sigma_theta>[m_y] theta;
  vector<multiplier=sigma_a>[n_y] log_a;
  vector[n_y] b;
}
transformed parameters {
  vector[n_y] a = exp(log_a);
}
model {
  [sigma_theta, sigma_a, sigma_b] ~ cauchy(0, 2);
  mu_b ~ normal(0, 5);
  theta ~ normal(0, sigma_theta);
  log_a ~ normal(0, sigma_a);
  b ~ normal(mu_b, sigma_b);
  for (i in 1:n_y) y[i] ~ bernoulli_logit(a[i] * (theta - b[i]));
}
