import { type ChildProcessByStdio, spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import type { Readable } from 'node:stream'
import type { Environment } from '../../lifecycle/platforms.js'
import { within } from '../../lifecycle/wait.js'
import { CannotRun } from '../errors.js'
import type { Exit } from '../timeline.js'
import { ProcessTree } from './process-tree.js'

const OUTPUT_KEPT = 8192
/** A process that escaped the tree can hold the pipes open for ever. */
const LAST_OUTPUT_WAIT = 1000

interface ContainerSpec {
  program: string
  args: readonly string[]
  cwd: string
  env: Environment
  /** Gets every line of stdout. */
  onLine?: ((line: string) => void) | undefined
  /** What is still running when the top process exits by itself is left alone. */
  leavesDaemons?: boolean | undefined
  /** Called as the top process ends, before the rest are killed. */
  onExit?(exit: Exit): void
}

/** Runs a command as a container runtime would: when its top process ends, the rest die with it. */
export class Container {
  /** Resolves when the top process ends. Rejects with `CannotRun` if it never began. */
  readonly exited: Promise<Exit>
  /** Resolves when the rest are gone too, and `output` is complete. Never rejects. */
  readonly closed: Promise<void>
  output = ''
  readonly #top: ChildProcessByStdio<null, Readable, Readable>
  readonly #tree: ProcessTree | undefined

  constructor({ program, args, cwd, env, onLine, leavesDaemons, onExit }: ContainerSpec) {
    // In a group of its own, which also keeps the terminal's Ctrl+C from reaching it.
    const top = spawn(program, args, { cwd, env, detached: true, stdio: ['ignore', 'pipe', 'pipe'] })
    this.#top = top
    this.#tree = top.pid === undefined ? undefined : new ProcessTree(top.pid)
    this.exited = new Promise((resolve, reject) => {
      top.on('error', (error) => reject(notStarted(program, error)))
      top.on('exit', (code, signal) => {
        onExit?.(signal ?? Number(code))
        if (leavesDaemons) this.#tree?.release()
        resolve(signal ?? Number(code))
      })
    })

    const pipes = [top.stdout, top.stderr]
    for (const pipe of pipes) {
      pipe.setEncoding('utf8').on('data', (text: string) => {
        this.output += text
        // Cut between words, since half a secret could no longer be recognised and blanked.
        if (this.output.length > OUTPUT_KEPT) this.output = this.output.slice(-OUTPUT_KEPT).replace(/^\S*/, '')
      })
    }
    if (onLine) createInterface({ input: top.stdout }).on('line', onLine)
    const pipesClosed = new Promise((resolve) => top.on('close', resolve))
    const cleanUp = async () => {
      this.kill()
      await within(LAST_OUTPUT_WAIT, pipesClosed)
      for (const pipe of pipes) pipe.destroy()
    }
    this.closed = this.exited.then(cleanUp, cleanUp)
  }

  /** Notes the processes that it has started so far, so that they are found even if the top one crashes. */
  survey(): void {
    this.#tree?.survey()
  }

  get pid(): number | undefined {
    return this.#top.pid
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
