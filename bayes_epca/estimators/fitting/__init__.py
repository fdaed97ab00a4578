"""From a checked problem to a result. Each function here lists the stages of one kind of fit."""
