# Saves made-up tables with bit64's integers, as data.table's fread gives them. Run in this folder: Rscript make_integer64.R
suppressMessages(library(bit64))
pheno <- data.frame(
  id = c("a", "b", "c"), Slide = as.integer64(c("200144450018", "200144450019", NA)),
  reads = as.integer64(c("5000000000", "-3", "0")), code = as.integer64(c("9007199254740993", NA, "1"))
)
beta <- matrix(1:6 / 8, 2, dimnames = list(c("cg01", "cg02"), pheno$id))
counts <- as.integer64(c(1:5, NA))
dim(counts) <- dim(beta)
dimnames(counts) <- dimnames(beta)
# The slots of a SummarizedExperiment, without needing Bioconductor.
setClass("DFrame", representation(rownames = "ANY", nrows = "integer", listData = "list"))
setClass("SimpleList", representation(listData = "list"))
setClass("SimpleAssays", representation(data = "SimpleList"))
setClass("SummarizedExperiment", representation(colData = "DFrame", elementMetadata = "DFrame", assays = "SimpleAssays"))
experiment <- new("SummarizedExperiment",
  colData = new("DFrame", rownames = pheno$id, nrows = 3L, listData = as.list(pheno[-1])),
  elementMetadata = new("DFrame", rownames = NULL, nrows = 2L),
  assays = new("SimpleAssays", data = new("SimpleList", listData = list(beta = beta)))
)
save(pheno, beta, counts, experiment, file = "integer64.rda")
