import { launchServer } from './launch.js'

/**
 * Starts librdkafka's mock cluster, which lives inside a kcat process. It chooses its own port and keeps everything in
 * memory, so it cannot restart: an outage is `freeze()` and then `thaw()`.
 */
export async function startKafka() {
  const args = ['-C', '-q', '-b', '127.0.0.1:1', '-X', 'test.mock.num.brokers=1', '-t', 'keepalive', '-o', 'end']
  const { child, match, stop } = await launchServer('kcat', args, { ready: /replaced with (127\.0\.0\.1:\d+)\D/ })
  return { url: match[1], freeze: () => child.kill('SIGSTOP'), thaw: () => child.kill('SIGCONT'), stop: () => stop() }
}
