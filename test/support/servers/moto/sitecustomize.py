import sys
import time

from moto.sqs.models import Queue

# moto rebuilds a queue's list at each delete with no lock, so one of two concurrent deletes can be lost.
# With this, its threads take turns only where they block.
sys.setswitchinterval(60)

wait_for_messages = Queue.wait_for_messages


# A long poll on a locked FIFO group never blocks, and would keep every other request waiting.
def wait_and_yield(queue, timeout):
    wait_for_messages(queue, timeout)
    time.sleep(0.01)


Queue.wait_for_messages = wait_and_yield
