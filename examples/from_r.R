# Fit from R through the command line, and read the run with `posterior` and `loo`.
#
#     Rscript examples/from_r.R

driftwalk <- function(..., stdout = TRUE) {
  printed <- system2(Sys.getenv("DRIFTWALK", "driftwalk"), shQuote(c(...)), stdout = stdout)
  status <- if (isTRUE(stdout)) attr(printed, "status") else printed
  # Status 2 is bad input, and 3 a fit that did not converge.
  if (!is.null(status) && status != 0) stop("driftwalk ended with status ", status)
  invisible(printed)
}

setwd(tempdir())
writeLines(c('family = "ddm"', "[parameters]", 'v = "0 + direction"'), "model.toml")
# With your own data: write.csv(trials, "trials.csv", row.names = FALSE)
driftwalk("simulate", "model.toml", "--subjects", 4, "--trials", 150, "--seed", 1, "--out", "trials.csv")
driftwalk("fit", "model.toml", "--data", "trials.csv", "--out", "run")

draws <- posterior::as_draws_df(read.csv("run/draws.csv", check.names = FALSE))
table <- posterior::summarise_draws(posterior::subset_draws(draws, "mu"), "mean", "sd", "rhat")
print(table)

driftwalk("loo", "run", "--pointwise", stdout = "terms.csv")
terms <- posterior::as_draws_array(posterior::as_draws_df(read.csv("terms.csv", check.names = FALSE)))
score <- loo::loo(terms, r_eff = loo::relative_eff(exp(terms)))
print(score)

# Both agree with driftwalk's own figures.
own <- jsonlite::fromJSON(driftwalk("summary", "run", "--json"))$parameters
stopifnot(abs(table$mean - own$mean[match(table$variable, own$name)]) < 1e-9)
stopifnot(abs(score$estimates["elpd_loo", 1] - jsonlite::fromJSON(driftwalk("loo", "run", "--json"))$elpd) < 0.1)
