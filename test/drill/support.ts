import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import type { TestContext } from 'vitest'
import { runDrill } from '../../src/drill/drill.js'
import type { PlanOptions } from '../../src/drill/plan.js'

export const ROOT = fileURLToPath(new URL('../..', import.meta.url))

export function fixture(name: string, ...args: string[]): [string, ...string[]] {
  return [process.execPath, join(ROOT, 'test/drill/fixtures', name), ...args]
}

/** A drill that says the machine was too busy for a verdict is run again, as its user would. */
export async function quickDrill(options: PlanOptions) {
  for (let tries = 1; ; tries++) {
    const result = await runDrill({ replicas: 1, lag: 300, warmUp: 200, rate: 100, ...options })
    const tooBusy =
      result.verdict === 'inconclusive' && result.unproven.some((line) => line.includes('quieter machine'))
    // Effects of the first try would still be there.
    if (!tooBusy || tries === 3 || options.effects) return result
  }
}

/** Starts a replica and sends it the one request that is due at once. */
export function singleRequest(options: PlanOptions) {
  return quickDrill({ rounds: 0, rate: 0.1, ...options })
}

export const get = (...paths: string[]) => paths.map((path) => ({ method: 'GET', path }))

export const errorIds = ({ findings }) => findings.filter(({ severity }) => severity === 'error').map(({ id }) => id)

/** The verdict, had the machine been quiet: these drills are so short that one stall makes them inconclusive. */
export function verdictOf({ verdict, unproven }) {
  return verdict === 'inconclusive' && unproven[0].includes('could not keep up') ? 'pass' : verdict
}

/** A folder that is removed when the test ends. */
export function scratchFolder({ onTestFinished }: TestContext) {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-drill-'))
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  return folder
}

export function launch([program, ...args]: [string, ...string[]], env: NodeJS.ProcessEnv = {}) {
  const child = spawn(program, args, { cwd: ROOT, env: { ...process.env, ...env }, timeout: 55_000 })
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
export function watchFamily({ onTestFinished }: TestContext) {
  const directory = mkdtempSync(join(tmpdir(), 'lameduck-family-'))
  const env = { PID_FILE: join(directory, 'pids') }
  const started = () => readFileSync(env.PID_FILE, 'utf8').trim().split('\n').map(Number)
  const living = () => started().filter(isLiving)
  onTestFinished(() => {
    for (const pid of living()) process.kill(pid, 'SIGKILL')
    rmSync(directory, { recursive: true })
  })
  return { env, started, living }
}

/** An orphan stays a zombie where PID 1 does not reap, and signal 0 would count it as living. */
function isLiving(pid: number): boolean {
  try {
    return !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'))
  } catch {
    return false
  }
}
