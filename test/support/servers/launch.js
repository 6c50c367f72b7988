import { spawn } from 'node:child_process'

/**
 * Starts a server, and resolves once its output matches `ready`. It gets `killSignal` when this process exits, and by
 * default from `stop`. The other options are those of `spawn`.
 */
export async function launchServer(program, args, { ready, killSignal = 'SIGKILL', ...options }) {
  const child = spawn(program, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] })
  const kill = () => child.kill(killSignal)
  process.once('exit', kill)
  const closed = new Promise((resolve) => child.on('close', resolve)).then(() => process.off('exit', kill))
  const match = await new Promise((resolve, reject) => {
    let output = ''
    const read = (chunk) => {
      const text = output + chunk
      const found = ready.exec(text)
      if (found) resolve(found)
      output = text.slice(-4000)
    }
    child.stdout.on('data', read)
    child.stderr.on('data', read)
    child.on('error', reject)
    closed.then(() => reject(new Error(`${program} did not start:\n${output}`)))
  })
  return {
    child,
    match,
    async stop(signal = killSignal) {
      child.kill(signal)
      await closed
    },
  }
}
