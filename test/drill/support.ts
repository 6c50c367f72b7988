import { type ChildProcess, fork, spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { on, once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { type TestContext, vi } from 'vitest'
import type { PlanOptions } from '../../src/drill/plan.js'
import type { DrillResult } from '../../src/drill/result.js'
import type { Step } from '../../src/drill/timeline.js'

export const ROOT = fileURLToPath(new URL('../..', import.meta.url))

export function fixture(name: string, ...args: string[]): [string, ...string[]] {
  return [process.execPath, join(ROOT, 'test/drill/fixtures', name), ...args]
}

// The process that runs the drills also serves the worker's later test files, and exits when the worker does.
globalThis.drillHost ??= {}
const shared: { host?: ChildProcess } = globalThis.drillHost

/**
 * The drills of a test file run in a process with a session of its own, as each replica does. Linux shares the CPU out
 * by session, so inside Vitest a drill would get a fraction of one share, and starve beside its own replicas.
 */
export async function quickDrill(options: PlanOptions, stall?: { at?: Step; after?: Step; ms: number }) {
  if (!shared.host?.connected) {
    shared.host = fork(fixture('drill-host.js')[1], { detached: true, serialization: 'advanced', execArgv: [] })
  }
  const { host } = shared
  const id = randomUUID()
  const replies = on(host, 'message', { close: ['exit'] })
  host.send({ id, options: { replicas: 1, lag: 300, warmUp: 200, rate: 50, ...options }, stall })
  for await (const [reply] of replies) {
    if (reply.id !== id) continue
    if (reply.error) throw Object.assign(reply.error, reply.fields)
    return reply.result as DrillResult
  }
  throw new Error('The process that runs the drills ended')
}

/** For a lameduck service. It is well above the lag, because a drill that stalls removes its replica that much later. */
export const DRAIN = { LAMEDUCK_DRAIN_DELAY: '2s' }

/** Starts a replica and sends it the one request that is due at once. */
export function singleRequest(options: PlanOptions) {
  return quickDrill({ rounds: 0, rate: 0.1, ...options })
}

export const get = (...paths: string[]) => paths.map((path) => ({ method: 'GET', path }))

export const errorIds = ({ findings }) => findings.filter(({ severity }) => severity === 'error').map(({ id }) => id)

/** A folder that is removed when the test ends. */
export function scratchFolder({ onTestFinished }: TestContext) {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-drill-'))
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  return folder
}

export function launch([program, ...args]: [string, ...string[]], env: NodeJS.ProcessEnv = {}) {
  const child = spawn(program, args, { cwd: ROOT, env: { ...process.env, ...env }, detached: true, timeout: 55_000 })
  const output = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text
    })
  }
  return {
    child,
    finished: once(child, 'close').then(([code]) => ({ code, ...output })),
    async untilProgress(text: string) {
      while (!output.stderr.includes(text)) await once(child.stderr, 'data')
    },
  }
}

export function lameduck(args: string[], env?: NodeJS.ProcessEnv) {
  return launch([process.execPath, join(ROOT, 'dist/cli/main.js'), ...args], env)
}

/** Follows the processes that `family.js` starts. It reads Linux's /proc. */
export function watchFamily({ onTestFinished, expect }: TestContext) {
  const directory = mkdtempSync(join(tmpdir(), 'lameduck-family-'))
  const env = { PID_FILE: join(directory, 'pids') }
  const started = () => readFileSync(env.PID_FILE, 'utf8').trim().split('\n').map(Number)
  const living = () => started().filter(isLiving)
  onTestFinished(() => {
    for (const pid of living()) process.kill(pid, 'SIGKILL')
    rmSync(directory, { recursive: true })
  })
  // A killed process needs CPU to die.
  const untilGone = () => vi.waitFor(() => expect(living()).toEqual([]), { timeout: 20_000 })
  return { env, started, living, untilGone }
}

/** An orphan stays a zombie where PID 1 does not reap, and signal 0 would count it as living. */
function isLiving(pid: number): boolean {
  try {
    return !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'))
  } catch {
    return false
  }
}
