# Makes the data sets in this folder, and records what R gives on them.
# Run from this folder: Rscript make.R
packages <- c("sandwich", "clubSandwich", "car", "emmeans", "lmtest", "MASS", "quantreg",
              "brglm2", "splines", "jsonlite")
for (package in packages) suppressMessages(library(package, character.only = TRUE))
emm_options(msg.interaction = FALSE)

set.seed(20240)
n <- 72
d <- data.frame(
  x = round(rlnorm(n, 1, 0.5), 2), z = round(rnorm(n), 2),
  g = sample(c("a", "b", "c"), n, TRUE, c(0.45, 0.35, 0.2)), h = sample(c("u", "v"), n, TRUE),
  w = round(runif(n, 0.3, 3), 2), count = sample(1:3, n, TRUE), t = sample(n),
  site = sample(sprintf("s%02d", 1:14), n, TRUE, (1:14)^1.3),
  u1 = round(rnorm(n), 2), u2 = round(rnorm(n), 2), k = sample(c("p", "q", "r"), n, TRUE)
)
signal <- with(d, 0.8 * x - 0.6 * z + (g == "b") + 0.35 * x * (h == "v"))
d$y <- round(2 + signal + rnorm(n) * (0.4 + 0.25 * d$x), 3)
d$size <- round(exp(0.3 * signal + rnorm(n, sd = 0.3)), 3)
d$yes <- rbinom(n, 1, plogis(0.8 * (signal - 3)))
d$split <- ifelse(d$g == "c", 1, d$yes)  # quasi-complete separation
d$gap <- ifelse(d$g == "c", "u", d$h)    # leaves the cell (c, v) empty
write.csv(d, "data.csv", row.names = FALSE, quote = FALSE)
new <- data.frame(x = c(1.5, 2.5, 4, 5), z = c(0, -1, 0.5, 1), g = c("a", "c", "b", "a"),
                  h = c("v", "u", "u", "v"), w = c(1, 0.5, 2, 3))
write.csv(new, "new.csv", row.names = FALSE, quote = FALSE)
d <- read.csv("data.csv", stringsAsFactors = TRUE)

save_as <- function(name, values) {
  versions <- lapply(setNames(nm = packages), function(p) as.character(packageVersion(p)))
  values$versions <- c(R = as.character(getRversion()), versions)
  lines <- vapply(names(values), function(key) sprintf('"%s": %s', key, toJSON(
    values[[key]], digits = I(17), auto_unbox = TRUE, na = "null", dataframe = "columns")), "")
  writeLines(c("{", paste(lines, collapse = ",\n"), "}"), paste0(name, ".json"))
}
each <- function(keys, f) lapply(setNames(nm = keys), f)
bare <- function(m) matrix(m, nrow(m))

# Covariances ----------------------------------------------------------------------------------
# Precision weights are a working model: the rows scaled by their roots have equal variances.
scaled <- function(fit, response = model.response(model.frame(fit)), weights = fit$weights) {
  root <- sqrt(if (is.null(weights)) 1 else weights)
  X <- model.matrix(fit) * root
  lm(y ~ 0 + X, list(y = response * root, X = X))
}
with_df <- function(fit, V, df) {
  table <- coeftest(fit, V, df = df)
  bounds <- coefci(fit, vcov. = V, df = df)
  slopes <- coef(fit)[-1]
  wald <- drop(slopes %*% solve(V[-1, -1], slopes)) / length(slopes)
  list(vcov = bare(V), overall = list(f_statistic = wald, f_p_value = pf(
    wald, length(slopes), df, lower.tail = FALSE)),
    tidy = list(estimate = table[, 1], std_error = table[, 2], statistic = table[, 3],
                p_value = table[, 4], conf_low = bounds[, 1], conf_high = bounds[, 2]))
}
small_sample <- function(fit, cluster) {
  V <- vcovCR(fit, cluster, "CR2")
  table <- coef_test(fit, V)
  bounds <- conf_int(fit, V)
  htz <- function(which) Wald_test(fit, constrain_zero(which), V, test = "HTZ")
  overall <- htz(2:length(coef(fit)))
  joint <- htz(4:5)
  list(vcov = bare(V),
       tidy = list(estimate = table$beta, std_error = table$SE, df = table$df_Satt,
                   p_value = table$p_Satt, conf_low = bounds$CI_L, conf_high = bounds$CI_U),
       overall = list(f_statistic = overall$Fstat, f_df_denominator = overall$df_denom,
                      f_p_value = overall$p_val),
       g = list(statistic = joint$Fstat, df_denominator = joint$df_denom, p_value = joint$p_val))
}
covariances <- function(fit) {
  plain <- scaled(fit)
  df <- df.residual(fit)
  sites <- nlevels(d$site)
  c(each(c("HC0", "HC1", "HC3", "HC4"), function(type) with_df(fit, vcovHC(fit, type), df)),
    list(classical = with_df(fit, vcov(fit), df),
         HC2 = small_sample(plain, 1:n), CR2 = small_sample(plain, d$site),
         CR1 = with_df(fit, vcovCL(fit, d$site, type = "HC1"), sites - 1),
         CR3 = with_df(plain, as.matrix(vcovCR(plain, d$site, "CR3")), sites - 1),
         HAC = with_df(fit, NeweyWest(fit, 3, order.by = d$t, prewhite = FALSE), df)))
}
base <- lm(y ~ x + z + g, d)
weighted <- lm(y ~ x + z + g, d, weights = w)
save_as("covariances", list(plain = covariances(base), weighted = covariances(weighted)))

# Linear models --------------------------------------------------------------------------------
described <- function(fit) {
  s <- summary(fit)
  interval <- function(kind) bare(predict(fit, new, interval = kind, weights = if (
    is.null(fit$weights)) 1 else new$w))
  list(tidy = list(estimate = coef(fit), std_error = coef(s)[, 2], p_value = coef(s)[, 4]),
       glance = list(r_squared = s$r.squared, adj_r_squared = s$adj.r.squared, sigma = s$sigma,
                     f_statistic = s$fstatistic[[1]], df_model = s$fstatistic[[2]],
                     df_residual = fit$df.residual, log_likelihood = c(logLik(fit)),
                     aic = AIC(fit), bic = BIC(fit)),
       mean = interval("confidence"), prediction = interval("prediction"))
}
alike <- c("y ~ x + z + g", "y ~ 0 + g", "y ~ 0 + x + z", "y ~ 0 + g + g:x", "y ~ x * g",
           "y ~ g * h", "y ~ g/x", "y ~ (x + z + h)^2", "y ~ x + I(x^2)", "log(size) ~ log(x) + z",
           "y ~ poly(x, 3) + g", "y ~ poly(x, 2) * h", "y ~ bs(x, df=5)", "y ~ ns(x, df=4) + z",
           "y ~ bs(x, df=4, degree=2)", "y ~ scale(x) * z", "I(100 * y / x) ~ sqrt(x)")
models <- each(alike, function(f) described(lm(as.formula(f), d)))
models[['y ~ x + C(g, ref="b")']] <- described(
  lm(y ~ x + g, d, contrasts = list(g = contr.treatment(3, 2))))
models[['y ~ C(g, coding="sum") * C(h, coding="sum")']] <- described(
  lm(y ~ g * h, d, contrasts = list(g = contr.sum, h = contr.sum)))
save_as("models", list(plain = models, weighted = each(
  alike[1:5], function(f) described(lm(as.formula(f), d, weights = w)))))

# Hypotheses -----------------------------------------------------------------------------------
sources <- function(table) {
  table <- table[rownames(table) != "(Intercept)", ]
  list(sum_sq = table[["Sum Sq"]], df = table$Df, statistic = table[["F value"]],
       p_value = table[["Pr(>F)"]])
}
anovas <- function(f, weights = NULL) {
  f <- as.formula(f, environment())
  old <- options(contrasts = c("contr.sum", "contr.poly"))
  on.exit(options(old))
  fit <- lm(f, d, weights = weights)
  tables <- list(`1` = sources(anova(fit)), `2` = sources(suppressMessages(Anova(fit))))
  if (!anyNA(coef(fit))) tables$`3` <- sources(Anova(fit, type = 3))
  tables
}
crossed <- lm(y ~ x + g * h, d)
robust <- Anova(crossed, vcov. = vcovHC(crossed, "HC3"))
awkward <- lm(y ~ x * g + I(x^2), d)
# Columns in R's order: intercept, x, gb, gc, I(x^2), x:gb, x:gc
stated <- function(rows, null) {
  table <- linearHypothesis(awkward, matrix(rows, ncol = 7, byrow = TRUE), null)
  list(f = table$F[2], p_value = table$`Pr(>F)`[2])
}
nested <- function(table, statistic) list(statistic = table[[statistic]], p_value = table[[ncol(table)]])
small <- lm(y ~ x, d)
welch <- t.test(d$y[d$h == "v"], d$y[d$h == "u"])
several <- oneway.test(y ~ g, d)
save_as("hypotheses", list(
  anova = each(c("y ~ x + g * h", "y ~ x * g + z", "y ~ g * h * k", "y ~ poly(x, 2) + g",
                 "y ~ x + g * gap", "y ~ g + g:h"), anovas),
  weighted_anova = anovas("y ~ x + g * h", d$w),
  robust_anova = list(statistic = robust$F, p_value = robust$`Pr(>F)`),
  overall = as.list(anova(lm(y ~ 1, d), base)[2, c("Sum of Sq", "RSS", "F")]),
  tests = list(
    `x = 0.5` = stated(c(0, 1, 0, 0, 0, 0, 0), 0.5),
    `g[T.b] = g[T.c]` = stated(c(0, 0, 1, -1, 0, 0, 0), 0),
    `I(x^2) = -0.1` = stated(c(0, 0, 0, 0, 1, 0, 0), -0.1),
    `x + 2 * I(x ** 2) = 1e-1` = stated(c(0, 1, 0, 0, 2, 0, 0), 0.1),
    `x + x:g[T.b] = 1` = stated(c(0, 1, 0, 0, 0, 1, 0), 1),
    `(g[T.b] + g[T.c]) / 2 = 1 - Intercept` = stated(c(1, 0, 0.5, 0.5, 0, 0, 0), 1),
    `x = 1, I(x^2) = 0` = stated(c(0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0), c(1, 0)),
    `g[T.b] = g[T.c] = 0.5` = stated(c(0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0), c(0.5, 0.5)),
    `x:g` = stated(c(0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1), c(0, 0))),
  one_sided = each(c("less", "greater"), function(side) {
    found <- t.test(d$y, mu = 5, alternative = side)
    list(statistic = found$statistic, p_value = found$p.value,
         bound = found$conf.int[is.finite(found$conf.int)])
  }),
  nested = nested(anova(small, base), "F"),
  nested_hc3 = nested(waldtest(small, base, vcov = function(m) vcovHC(m, "HC3")), "F"),
  welch_t = list(statistic = welch$statistic, df = welch$parameter, p_value = welch$p.value,
                 conf_low = welch$conf.int[1], conf_high = welch$conf.int[2]),
  welch_f = list(statistic = several$statistic, df = several$parameter[[1]],
                 df_denominator = several$parameter[[2]], p_value = several$p.value),
  one_way = sources(anova(lm(y ~ g, d)))
))

# Level means ----------------------------------------------------------------------------------
level_means <- function(fit, ...) {
  grid <- emmeans(fit, "g", ...)
  means <- summary(grid)
  c(list(means = list(estimate = means$emmean, std_error = means$SE, conf_low = means$lower.CL,
                      conf_high = means$upper.CL)),
    each(c("tukey", "holm", "bonferroni", "none"), function(adjust) {
      found <- summary(pairs(grid, reverse = TRUE), adjust = adjust, infer = TRUE)
      list(estimate = found$estimate, std_error = found$SE, p_value = found$p.value,
           conf_low = found$lower.CL, conf_high = found$upper.CL)
    }))
}
save_as("means", list(
  classical = each(c("y ~ g", "y ~ x + g * h", "y ~ log(x) * g + k"),
                   function(f) level_means(lm(as.formula(f), d))),
  HC3 = level_means(crossed, vcov. = vcovHC(crossed, "HC3"))
))

# Logistic regression --------------------------------------------------------------------------
tight <- glm.control(1e-15, 200)
# glm reports the weights of its last iteration but one, so it is restarted from its own answer.
logistic <- function(f, weights = rep(1, n)) {
  environment(f) <- environment()
  first <- glm(f, binomial, d, weights = weights, control = tight)
  glm(f, binomial, d, weights = weights, control = tight, start = coef(first))
}
# confint() interpolates a coarse profile, so the bounds are solved for here.
profiled <- function(estimate, std_error, objective) {
  least <- objective(1, estimate[1])
  ends <- sapply(seq_along(estimate), function(j) {
    excess <- function(value) objective(j, value) - least - qchisq(0.95, 1)
    c(uniroot(excess, estimate[j] - c(6, 0) * std_error[j], tol = 1e-11)$root,
      uniroot(excess, estimate[j] + c(0, 6) * std_error[j], tol = 1e-11)$root,
      pchisq(objective(j, 0) - least, 1, lower.tail = FALSE))
  })
  list(conf_low = ends[1, ], conf_high = ends[2, ], p_value = ends[3, ])
}
logit_values <- function(fit) {
  X <- model.matrix(fit)
  link <- predict(fit, new, se.fit = TRUE)
  working <- scaled(fit, fit$linear.predictors + fit$residuals)
  list(
    classical = with_df(fit, vcov(fit), Inf)$tidy,
    vcov = c(each(c("HC0", "HC1", "HC2", "HC3", "HC4"), function(type) bare(vcovHC(fit, type))),
             list(CR1 = bare(vcovCL(fit, d$site, type = "HC0")),
                  CR2 = bare(vcovCR(working, d$site, "CR2")),
                  CR3 = bare(vcovCR(working, d$site, "CR3")),
                  HAC = bare(NeweyWest(fit, 3, order.by = d$t, prewhite = FALSE)))),
    glance = list(deviance = fit$deviance, null_deviance = fit$null.deviance,
                  log_likelihood = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit)),
    mean = bare(plogis(link$fit + outer(link$se.fit, c(0, -1, 1) * qnorm(0.975)))),
    profile = profiled(coef(fit), sqrt(diag(vcov(fit))), function(j, value) glm.fit(
      X[, -j], fit$y, fit$prior.weights, offset = X[, j] * value, family = binomial(),
      control = glm.control(1e-13, 200))$deviance))
}
firth <- function(f) {
  fit <- glm(f, binomial, d, method = "brglmFit", type = "AS_mean", epsilon = 1e-13, maxit = 1000)
  X <- model.matrix(fit)
  penalised <- function(beta) {
    linear <- drop(X %*% beta)
    -2 * sum(plogis((2 * fit$y - 1) * linear, log.p = TRUE)) -
      c(determinant(crossprod(X * sqrt(dlogis(linear))))$modulus)
  }
  list(wald = list(estimate = coef(fit), std_error = sqrt(diag(vcov(fit)))),
       profile = profiled(coef(fit), sqrt(diag(vcov(fit))), function(j, value) optim(
         coef(fit)[-j], function(rest) penalised(append(rest, value, j - 1)), method = "BFGS",
         control = list(reltol = 1e-15, maxit = 2000, ndeps = rep(1e-5, ncol(X) - 1)))$value))
}
yes <- logistic(yes ~ x + z + g)
both <- glm(yes ~ x * h + g, binomial, d, control = tight,
            contrasts = list(h = contr.sum, g = contr.sum))
deviances <- function(table, column) {
  table <- table[!is.na(table[[column]]), ]
  list(statistic = table[[column]], p_value = table[[ncol(table)]])
}
probabilities <- summary(emmeans(yes, "g", type = "response"))
save_as("logistic", list(
  plain = logit_values(yes), weighted = logit_values(logistic(yes ~ x + z + g, d$count)),
  anova = list(`1` = deviances(anova(both, test = "Chisq"), "Deviance"),
               `2` = deviances(Anova(both), "LR Chisq"),
               `3` = deviances(Anova(both, type = 3), "LR Chisq")),
  nested = nested(anova(logistic(yes ~ x), yes, test = "Chisq"), "Deviance"),
  means = list(estimate = probabilities$prob, std_error = probabilities$SE,
               conf_low = probabilities$asymp.LCL, conf_high = probabilities$asymp.UCL),
  firth = each(c("yes ~ x + z + g", "split ~ x + g"), function(f) firth(as.formula(f)))
))

# Quantile regression --------------------------------------------------------------------------
quantiles <- function(weights) each(c("0.25", "0.5", "0.8"), function(tau) {
  fit <- if (is.null(weights)) rq(y ~ x + z, as.numeric(tau), d) else rq(
    y ~ x + z, as.numeric(tau), d, weights = w)
  errors <- function(se) suppressWarnings(coef(summary(fit, se = se))[, 2])
  r <- d$y - model.matrix(~ x + z, d) %*% coef(fit)
  list(estimate = coef(fit), aic = c(AIC(fit)),
       loss = sum(r * (fit$tau - (r < 0)) * if (is.null(weights)) 1 else weights),
       std_error = list(classical = errors("iid"), kernel = errors("ker"), nid = errors("nid")))
})
save_as("quantile", list(plain = quantiles(NULL), weighted = quantiles(d$w)))

# Transformation and selection -----------------------------------------------------------------
best_power <- function(profile) {
  inside <- range(profile$x[profile$y > max(profile$y) - qchisq(0.95, 1) / 2])
  list(power = profile$x[which.max(profile$y)], conf_low = inside[1], conf_high = inside[2])
}
grid <- seq(-1, 2, 1e-4)
stepped <- function(full, direction, k, lower = ~1) {
  start <- if (direction == "forward") update(full, lower) else full
  found <- step(start, list(lower = lower, upper = formula(full)), direction = direction, k = k,
                trace = 0)
  list(steps = I(as.character(found$anova$Step[-1])), aic = c(AIC(found)))
}
searches <- function(full) each(c("backward", "forward", "both"), function(direction) list(
  aic = stepped(full, direction, 2), bic = stepped(full, direction, log(n))))
eliminated <- function(fit, test) {
  dropped <- c()
  repeat {
    table <- drop1(fit, test = test)[-1, ]
    p <- table[[ncol(table)]]
    if (max(p) <= 0.05) return(list(terms = names(dropped), p_value = unname(dropped)))
    dropped[rownames(table)[which.max(p)]] <- max(p)
    fit <- update(fit, paste(". ~ . -", rownames(table)[which.max(p)]))
  }
}
full <- lm(y ~ x + z + g + h + u1 + u2 + k + x:h + z:g, d)
full_logit <- glm(yes ~ x + z + g + h + u1 + u2 + k + x:h + z:g, binomial, d, control = tight)
full_lad <- rq(y ~ x + z + u1 + u2 + t, 0.5, d)
save_as("selection", list(
  boxcox = best_power(boxcox(lm(size ~ x + z + g, d), grid, plotit = FALSE)),
  weighted_boxcox = list(power = optimize(function(power) c(logLik(lm(
    bcPower(size, power, jacobian.adjusted = TRUE) ~ x + z + g, d, weights = w))),
    c(-1, 1), maximum = TRUE, tol = 1e-9)$maximum),
  yeo_johnson = list(power = powerTransform(lm(I(y - 4) ~ x + z + g, d), family = "yjPower")$lambda),
  ols = searches(full), logit = searches(full_logit),
  lad = list(backward = list(aic = stepped(full_lad, "backward", 2))),
  pinned = stepped(full, "backward", 2, ~ u1 + k),
  by_p = list(ols = eliminated(full, "F"), logit = eliminated(full_logit, "Chisq"))
))

# Diagnostics ----------------------------------------------------------------------------------
by_row <- function(fit) list(
  augment = list(fitted = fitted(fit), residual = residuals(fit, "response"),
                 leverage = hatvalues(fit), studentized = rstudent(fit),
                 cooks_distance = cooks.distance(fit)),
  dffits = dffits(fit), dfbetas = bare(dfbetas(fit)), gvif = vif(fit)[, 1])
evidence <- function(found) list(statistic = found$statistic, p_value = found$p.value)
save_as("diagnostics", list(
  plain = by_row(base), weighted = by_row(weighted), logit = by_row(yes),
  evidence = list(
    RESET = evidence(resettest(base)), `Breusch-Pagan` = evidence(bptest(base)),
    White = evidence(bptest(base, ~ (x + z + g)^2 + I(x^2) + I(z^2), data = d)),
    `Shapiro-Wilk` = evidence(shapiro.test(residuals(base))),
    `Durbin-Watson` = evidence(dwtest(base, order.by = d$t))["statistic"],
    `Breusch-Godfrey` = evidence(bgtest(base, order.by = d$t)))
))
