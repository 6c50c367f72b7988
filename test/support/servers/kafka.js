import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'

/**
 * Starts librdkafka's mock cluster, which lives inside a kcat process. It chooses its own port and keeps everything in
 * memory, so it cannot restart: an outage is `freeze()` and then `thaw()`.
 */
export async function startKafka() {
  const args = ['-C', '-q', '-b', '127.0.0.1:1', '-X', 'test.mock.num.brokers=1', '-t', 'keepalive', '-o', 'end']
  const child = spawn('kcat', args, { stdio: ['ignore', 'ignore', 'pipe'] })
  const kill = () => child.kill('SIGKILL')
  process.once('exit', kill)
  const exited = once(child, 'close').finally(() => process.off('exit', kill))
  const url = await new Promise((resolve, reject) => {
    createInterface({ input: child.stderr }).on('line', (line) => {
      const address = /replaced with (127\.0\.0\.1:\d+)/.exec(line)?.[1]
      if (address) resolve(address)
    })
    exited.then(() => reject(new Error('kcat ended before its mock cluster was up')), reject)
  })
  return {
    url,
    freeze: () => child.kill('SIGSTOP'),
    thaw: () => child.kill('SIGCONT'),
    async stop() {
      kill()
      await exited
    },
  }
}
