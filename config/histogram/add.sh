#!/bin/sh
# Adds histograms up.
awk '{ count[$1] += $2 } END { for (bin in count) print bin, count[bin] }' "$@" | sort -n
