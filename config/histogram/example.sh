#!/bin/sh -e
# In a copy of this folder, with its glidepool.toml in $GLIDEPOOL_HOME and the pool up.
./events.sh
glidepool data add events events
glidepool data replicate events --nodes farm --copies 2
glidepool submit histogram.sub --wait
./histogram.sh events/* | cmp - histogram.txt && echo "The same as a serial run."
