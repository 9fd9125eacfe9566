data {
  int n_y;
  matrix[n_y, 24] X;
  vector[n_y] y;
}
parameters {
  vector[24] b;
  real Intercept;
  real<lower=0> sigma;
}
model {
  b ~ std_normal();
  Intercept ~ student_t(3, 8, 10);
  sigma ~ student_t(3, 0, 10);
  y ~ normal_id_glm(X, Intercept, b, sigma);
}
