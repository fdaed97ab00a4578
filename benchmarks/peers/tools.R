# The R peers: tools.R NAME RANK [FAMILY | STEPS], on X.csv.
# Samplers run two chains in parallel, drop a fifth of their steps, and keep 1,000 draws each.
arguments <- commandArgs(TRUE)
k <- as.integer(arguments[2])
X <- unname(as.matrix(read.csv("X.csv", header = FALSE, na.strings = "nan")))
side <- function(name) read.csv(paste0(name, ".csv"), row.names = 1, stringsAsFactors = TRUE)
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
  }),
  # A 2PL model, with ability regressed on the group. Its residual has unit variance.
  mirt = function() {
    fit <- mirt(
      as.data.frame(X), k, covdata = side("rows"), formula = ~group, verbose = FALSE,
      technical = list(NCYCLES = 5000)
    )
    found <- coef(fit, simplify = TRUE)
    list(coef = found$lr.betas[-1, 1], slopes = found$items[, "a1"])
  },
  # Each species has its own coefficient for every column of rows.csv.
  glmmTMB = function() {
    rows <- side("rows")
    long <- data.frame(
      y = c(X), species = factor(c(col(X))), plot = factor(c(row(X))), rows[c(row(X)), ]
    )
    terms <- paste0("species:", names(rows), collapse = " + ")
    fit <- glmmTMB(
      as.formula(sprintf("y ~ 0 + species + %s + rr(0 + species | plot, d = %d)", terms, k)),
      long, family = nbinom2, dispformula = ~ 0 + species,
      control = glmmTMBControl(optCtrl = list(iter.max = 2000, eval.max = 2000))
    )
    table <- coef(summary(fit))$cond[-seq_len(ncol(X)), ]
    list(
      coef = t(matrix(table[, 1], ncol(X))), error = t(matrix(table[, 2], ncol(X))),
      covariance = VarCorr(fit)$cond$plot[, ], eta = matrix(predict(fit), nrow(X)),
      converged = fit$fit$convergence == 0
    )
  },
  # Probit, with traits, a tree, and latent factors for logs and for reserves. The second half is kept.
  `Hmsc:fungi` = function() chains(function() {
    rows <- side("rows")
    traits <- side("traits")
    colnames(X) <- rownames(traits)
    fitted <- rows$held == 0
    design <- data.frame(log = factor(rownames(rows)), reserve = rows$RESERVE)
    covariates <- rows[setdiff(names(rows), c("RESERVE", "held"))]
    ranks <- c(log = k, reserve = 5)
    levels <- function(design) sapply(names(design), simplify = FALSE, function(name) {
      setPriors(HmscRandomLevel(units = unique(design[[name]])), nfMin = k, nfMax = ranks[[name]])
    })
    own <- droplevels(design[fitted, ])
    model <- Hmsc(
      X[fitted, ], XData = covariates[fitted, ], XFormula = ~., TrData = traits, TrFormula = ~.,
      phyloTree = ape::read.tree(arguments[4]), distr = "probit", studyDesign = own,
      ranLevels = levels(own)
    )
    sampling <- system.time(
      model <- sampleMcmc(model, samples = steps / 2, transient = steps / 2, verbose = 0)
    )[["elapsed"]]
    draws <- model$postList[[1]]
    new <- droplevels(design[!fitted, ])
    means <- predict(
      model, XData = covariates[!fitted, ], studyDesign = new, ranLevels = levels(new),
      expected = TRUE
    )
    list(
      coef = stack(lapply(draws, function(x) x$Beta[-1, ])), sampling = array(sampling),
      signal = array(sapply(draws, `[[`, "rho")), mean = Reduce(`+`, means) / length(means)
    )
  })
)

library(sub(":.*", "", arguments[1]), character.only = TRUE)
seconds <- system.time(found <- tools[[arguments[1]]]())[["elapsed"]]
found$seconds <- seconds
for (name in names(found)) {
  value <- as.array(found[[name]])
  writeBin(as.double(aperm(value)), paste0(name, ".bin"))
  writeLines(as.character(dim(value)), paste0(name, ".shape"))
}
