# moto rebuilds a queue's list at each delete with no lock, so one of two concurrent deletes can be lost.
# With this, its threads take turns only where they block.
import sys

sys.setswitchinterval(60)
