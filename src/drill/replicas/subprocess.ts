import { type ChildProcess, spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import { within } from '../../common/wait.js'
import type { Environment } from '../../lifecycle/platforms.js'
import { CannotRun } from '../errors.js'
import type { Exit } from '../timeline.js'
import { ProcessTree, type StopOptions, type StopPolicy } from './process-tree.js'
import { ensureWatchdog, type Registration, registerCleanUp } from './watchdog.js'

const MAX_OUTPUT_LENGTH = 8192
/** A process that escaped the tree can hold the pipes open for ever. */
const LAST_OUTPUT_WAIT_MS = 1000
/**
 * A write to a pipe with no reader ends most programs. This relay passes output on while the drill reads it, and then
 * discards the output until the last writer has gone.
 */
const RELAY = 'trap "" INT TERM HUP; cat || exec cat > /dev/null'

interface SubprocessOptions {
  program: string
  args: readonly string[]
  cwd: string
  env: Environment
  /** How the processes are ended by `stop`, or by the watchdog if the drill dies first. */
  policy: StopPolicy
  /** Gets every line of stdout. */
  onLine?: ((line: string) => void) | undefined
  /** Called when the top process ends, before the other processes are killed. */
  onExit?(exit: Exit): void
}

/**
 * Runs a command as a container runtime would: when its top process ends, the other processes are killed. Under a
 * policy that reaches only the foreground, the other processes live on.
 */
export class Subprocess {
  /** Resolves when the top process ends. Rejects with `CannotRun` if it never began. */
  readonly exited: Promise<Exit>
  /** Resolves when the other processes are gone too, and `output` is complete. Never rejects. */
  readonly closed: Promise<void>
  output = ''
  readonly #top: ChildProcess
  readonly #policy: StopPolicy
  readonly #tree: ProcessTree | undefined
  readonly #registration: Registration | undefined
  #stopping: Promise<void> | undefined

  constructor({ program, args, cwd, env, policy, onLine, onExit }: SubprocessOptions) {
    ensureWatchdog()
    const leavesDaemons = policy.reach === 'foreground'
    // Feed and effects commands are short and many, so they do without a relay.
    const relay = policy.reach === 'all' ? undefined : spawn('/bin/sh', ['-c', RELAY], { detached: true })
    relay?.on('error', () => {}).unref()
    relay?.stderr.destroy()
    const sink = relay?.stdin ?? 'pipe'
    // The command gets its own process group, which the terminal's Ctrl+C does not reach. An empty pipe for stdin tells
    // the command's foreground processes from its background jobs, which get /dev/null.
    const top = spawn(program, args, {
      cwd,
      env,
      detached: true,
      stdio: [leavesDaemons ? 'pipe' : 'ignore', sink, sink],
    })
    top.stdin?.destroy()
    relay?.stdin.destroy()
    this.#top = top
    this.#policy = policy
    if (top.pid !== undefined) {
      this.#tree = new ProcessTree(top.pid)
      this.#registration = registerCleanUp({ kind: 'tree', leader: top.pid, descendants: [], policy })
    }
    this.exited = new Promise((resolve, reject) => {
      top.on('error', (error) => reject(notStarted(program, error)))
      top.on('exit', (code, signal) => {
        onExit?.(signal ?? Number(code))
        resolve(signal ?? Number(code))
      })
    })

    const pipes = [relay?.stdout, top.stdout, top.stderr].filter((pipe) => pipe != null)
    for (const pipe of pipes) {
      pipe.setEncoding('utf8').on('data', (text: string) => {
        this.output += text
        // The output is cut between words, since half a secret could no longer be recognised and redacted.
        if (this.output.length > MAX_OUTPUT_LENGTH)
          this.output = this.output.slice(-MAX_OUTPUT_LENGTH).replace(/^\S*/, '')
      })
    }
    if (onLine && pipes[0]) createInterface({ input: pipes[0] }).on('line', onLine)
    const pipesClosed = Promise.all(pipes.map((pipe) => new Promise((resolve) => pipe.on('close', resolve))))
    const cleanUp = async () => {
      if (this.#stopping) await this.#stopping
      if (leavesDaemons) this.#tree?.release()
      this.kill()
      this.#registration?.cancel()
      await within(LAST_OUTPUT_WAIT_MS, pipesClosed)
      for (const pipe of pipes) pipe.destroy()
    }
    this.closed = this.exited.then(cleanUp, cleanUp)
  }

  /** Records the descendants so far, so that they can be found even if the top process crashes. */
  scan(): void {
    if (!this.#tree) return
    const descendants = this.#tree.scan()
    this.#registration?.replace({ kind: 'tree', leader: this.#tree.leader, descendants, policy: this.#policy })
  }

  get pid(): number | undefined {
    return this.#top.pid
  }

  /** Ends the processes by the stop policy, with any `changes` to the policy. Resolves as `closed` does. */
  stop(options: StopOptions, changes: Partial<StopPolicy> = {}): Promise<void> {
    this.scan()
    this.#stopping ??= this.#tree?.stop({ ...this.#policy, ...changes }, options)
    return this.closed
  }

  kill(): void {
    this.#tree?.kill()
  }
}

function notStarted(program: string, error: NodeJS.ErrnoException): CannotRun {
  if (error.code === 'EACCES') {
    return new CannotRun(`"${program}" is not executable. Name its interpreter first, as in: node server.js`)
  }
  if (error.code !== 'ENOENT') return new CannotRun(`"${program}" could not be started: ${error.message}`)
  const fix = /[\s=]/.test(program)
    ? 'No shell reads the command: give each word as an argument of its own, and set variables before "lameduck".'
    : 'Check its spelling and PATH, and name the interpreter of a script, as in: node server.js'
  return new CannotRun(`The command "${program}" was not found. ${fix}`)
}
