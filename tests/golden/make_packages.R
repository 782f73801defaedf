# Saves made-up counts in the shapes of BiSeq's, DMRcaller's and methylKit's objects, and some code.
# Run in this folder: Rscript make_packages.R
suppressMessages(library(SummarizedExperiment))
ranges <- GRanges("chr2", IRanges(c(10, 11, 21), width = 1), c("+", "-", "-"))
M <- cbind(a = c(1L, 2L, 1L), b = c(5L, 6L, 0L))
Cov <- cbind(a = c(3L, 4L, 2L), b = c(8L, 9L, 4L))

biseq <- SummarizedExperiment(list(totalReads = Cov, methReads = M), rowRanges = ranges)

dmrcaller <- GRangesList(lapply(c(a = 1, b = 2), function(j) {
  own <- c(ranges, GRanges("chr2", IRanges(31, width = 1), "-"))
  mcols(own) <- DataFrame(context = factor(c("CG", "CG", "CG", "CHH")), readsM = c(M[, j], j), readsN = c(Cov[, j], 9))
  own
}))

about <- c(assembly = "character", context = "character", resolution = "character")
setClass("methylRaw", contains = "data.frame", slots = c(sample.id = "character", about))
setClass("methylBase", contains = "data.frame", slots = c(sample.ids = "character", treatment = "numeric", about))
methylkit <- function(class, counts, ...) {
  places <- data.frame(chr = "chr2", start = start(ranges), end = end(ranges), strand = as.factor(strand(ranges)))
  new(class, cbind(places, counts), assembly = "hg19", context = "CpG", resolution = "base", ...)
}
methylkit_list <- lapply(c("a", "b"), function(id) {
  methylkit("methylRaw", data.frame(coverage = Cov[, id], numCs = M[, id]), sample.id = id)
})
methylkit_united <- methylkit(
  "methylBase", data.frame(coverage1 = Cov[, 1], numCs1 = M[, 1], coverage2 = Cov[, 2], numCs2 = M[, 2]),
  sample.ids = c("a", "b"), treatment = c(1, 0)
)

# Compiled code with an argument that was never evaluated, and other things that rdata alone cannot parse.
make <- compiler::cmpfun(function(x, ...) function(y) if (y) dimnames(x) else dim(x))
code <- list(make(1, 2 + 3), y ~ x, as.raw(1:3), .BaseNamespaceEnv, as.environment("package:stats"))
after_code <- matrix(1:4 / 4, 2, dimnames = list(c("cg01", "cg02"), c("a", "b")))

save(code, after_code, biseq, dmrcaller, methylkit_list, methylkit_united, file = "packages.rda", compress = "xz")
