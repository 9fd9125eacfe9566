data {
  int n_y;
  array[n_y] int county;
  vector[n_y] storey, y;
}
transformed data {
  array[n_y] int group;
  for (i in 1:n_y) group[i] = county[i] + 1;
  matrix[n_y, 1] X = to_matrix(storey);
}
parameters {
  real mu_alpha, beta;
  real<lower=0> sigma_alpha, sigma_y;
  vector[max(group)] alpha;
}
model {
  mu_alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma_alpha ~ std_normal();
  sigma_y ~ std_normal();
  alpha ~ normal(mu_alpha, sigma_alpha);
  y ~ normal_id_glm(X, alpha[group], [beta]', sigma_y);
}
