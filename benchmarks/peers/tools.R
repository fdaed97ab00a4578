# The R peers: tools.R NAME RANK [FAMILY | STEPS], on X.csv.
# Samplers run two chains in parallel, drop a fifth of their steps, and keep 1,000 draws each.
arguments <- commandArgs(TRUE)
k <- as.integer(arguments[2])
X <- unname(as.matrix(read.csv("X.csv", header = FALSE, na.strings = "nan")))
stack <- function(arrays) {
  joined <- simplify2array(arrays, except = NULL)
  aperm(joined, c(length(dim(joined)), seq_len(length(dim(joined)) - 1)))
}
chains <- function(one) {
  runs <- parallel::mclapply(1:2, function(seed) { set.seed(seed); one() }, mc.cores = 2)
  sapply(names(runs[[1]]), function(name) stack(lapply(runs, `[[`, name)), simplify = FALSE)
}

steps <- suppressWarnings(as.integer(arguments[3]))

tools <- list(
  glmpca = function() {
    set.seed(1)
    fit <- glmpca(t(X), k, fam = arguments[3])
    list(eta = log(t(predict(fit))), size = c(fit$glmpca_family$nb_theta, 1)[1])
  },
  pscl = function() chains(function() {
    fit <- ideal(
      rollcall(X), d = k, maxiter = steps, burnin = steps / 5, thin = steps / 1250, store.item = TRUE
    )
    list(
      scores = fit$x,
      loadings = aperm(fit$beta[, , 1:k, drop = FALSE], c(1, 3, 2)),
      intercept = -fit$beta[, , k + 1]
    )
  }),
  Hmsc = function() chains(function() {
    design <- data.frame(site = factor(seq_len(nrow(X))))
    level <- setPriors(HmscRandomLevel(units = levels(design$site)), nfMin = k, nfMax = k)
    model <- Hmsc(
      X, XData = data.frame(one = rep(1, nrow(X))), XFormula = ~1, distr = "poisson",
      studyDesign = design, ranLevels = list(site = level)
    )
    draws <- sampleMcmc(
      model, samples = 1000, transient = steps / 5, thin = steps / 1250, verbose = 0
    )$postList[[1]]
    list(
      scores = stack(lapply(draws, function(x) x$Eta[[1]])),
      loadings = stack(lapply(draws, function(x) x$Lambda[[1]])),
      intercept = t(sapply(draws, function(x) x$Beta[1, ]))
    )
  })
)

library(arguments[1], character.only = TRUE)
seconds <- system.time(found <- tools[[arguments[1]]]())[["elapsed"]]
found$seconds <- seconds
for (name in names(found)) {
  value <- as.array(found[[name]])
  writeBin(as.double(aperm(value)), paste0(name, ".bin"))
  writeLines(as.character(dim(value)), paste0(name, ".shape"))
}
