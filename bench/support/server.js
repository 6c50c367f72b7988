import { fork } from 'node:child_process'
import { once } from 'node:events'
import { connect } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { freePort } from '../../test/support/ports.js'
import { now } from './clock.js'

const INSTRUMENT = new URL('instrument.js', import.meta.url).href
const START_TIMEOUT = 20_000
const LONGEST_LIFE = 15 * 60_000
const KEPT_OUTPUT = 4000
/** Both lameduck and lightship choose their production defaults by this. */
const KUBERNETES = { KUBERNETES_SERVICE_HOST: '127.0.0.1', KUBERNETES_SERVICE_PORT: '1' }

/** Starts each contender in its own process, hands the servers to `use`, and kills whatever is left afterwards. */
export async function withServers(contenders, env, use) {
  const servers = []
  try {
    for (const contender of contenders) {
      const server = new ServerProcess(contender, await freePort(), env)
      servers.push(server)
      await server.listening()
    }
    return await use(servers)
  } finally {
    for (const server of servers) server.signal('SIGKILL')
    await Promise.all(servers.map(({ exited }) => exited))
  }
}

export function withServer(contender, env, use) {
  return withServers([contender], env, ([server]) => use(server))
}

class ServerProcess {
  #child
  #output = ''
  #startTimeoutMs

  /** `launcher` is the command that runs Node, and `nodeFlags` go before the script. */
  constructor({ name, script, args = [], nodeFlags = [], launcher = [process.execPath], startTimeoutMs }, port, env) {
    this.name = name
    this.port = port
    this.#startTimeoutMs = startTimeoutMs ?? START_TIMEOUT
    const [execPath, ...launcherArgs] = launcher
    this.#child = fork(script, args, {
      execPath,
      execArgv: [...launcherArgs, '--expose-gc', '--import', INSTRUMENT, ...nodeFlags],
      env: { PATH: process.env.PATH, NODE_ENV: 'production', ...KUBERNETES, ...env, PORT: String(port) },
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
      timeout: LONGEST_LIFE,
      killSignal: 'SIGKILL',
    })
    this.#child.stderr.on('data', (chunk) => {
      this.#output = (this.#output + chunk).slice(-KEPT_OUTPUT)
    })
    /** Resolves to `{ at, code, signal }`, with `at` on the clock of `now`. */
    this.exited = once(this.#child, 'exit').then(([code, signal]) => ({ at: now(), code, signal }))
  }

  get pid() {
    return this.#child.pid
  }

  async listening() {
    const deadline = now() + this.#startTimeoutMs
    while (!(await accepts(this.port))) {
      if (this.#child.exitCode !== null || now() > deadline) throw this.failure('did not start')
      await sleep(10)
    }
  }

  /** Microseconds of user and system time so far, on all threads. */
  cpu() {
    return this.#ask('cpu')
  }

  /** Bytes in use after a full collection. */
  heap() {
    return this.#ask('heap')
  }

  /** Sends SIGTERM, and resolves to the time at which the server's drain ended. */
  drain() {
    this.signal('SIGTERM')
    return this.#message('drainEnded')
  }

  signal(signal) {
    this.#child.kill(signal)
  }

  failure(what) {
    return new Error(`${this.name} ${what}. Its last output:\n${this.#output}`)
  }

  #ask(name) {
    this.#child.send(name)
    return this.#message(name)
  }

  #message(name) {
    return new Promise((resolve, reject) => {
      const onClose = () => reject(this.failure(`exited before it reported ${name}`))
      const onMessage = (message) => {
        if (message.name !== name) return
        this.#child.off('message', onMessage).off('close', onClose)
        resolve(message.value)
      }
      this.#child.on('message', onMessage).once('close', onClose)
    })
  }
}

async function accepts(port) {
  const socket = connect(port, '127.0.0.1')
  try {
    await once(socket, 'connect')
    return true
  } catch {
    return false
  } finally {
    socket.destroy()
  }
}
