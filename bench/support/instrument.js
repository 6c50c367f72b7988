// Preloaded into every measured server, so that any script can be asked for its own figures.
import { subscribe } from 'node:diagnostics_channel'
import { setImmediate as nextTurn } from 'node:timers/promises'

const readings = {
  cpu() {
    const { user, system } = process.cpuUsage()
    return user + system
  },
  async heap() {
    // Native handles let go of their objects in callbacks that run after a collection.
    for (let pass = 0; pass < 3; pass++) {
      globalThis.gc()
      await nextTurn()
    }
    return process.memoryUsage().heapUsed
  },
}

process.on('message', async (name) => process.send({ name, value: await readings[name]() }))
subscribe('bench:drain-ended', () => process.send({ name: 'drainEnded', value: Number(process.hrtime.bigint()) / 1e6 }))

// A server neither outlives the benchmark nor is kept alive by it.
process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'))
process.channel.unref()
