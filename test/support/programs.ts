import { spawnSync } from 'node:child_process'
import { chmodSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { delimiter, isAbsolute, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { oncePerRun } from './once-per-run.js'

const TRIALS = fileURLToPath(new URL('trials.js', import.meta.url))
const TRIAL_TIMEOUT_MS = 60_000
const MAX_REASON_LINES = 8

/** The full path of a program on PATH, or of any file if the name is absolute. */
export function findProgram(name) {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin']
  return (isAbsolute(name) ? [name] : folders.map((folder) => join(folder, name))).find(existsSync)
}

/**
 * Whether a program is there and starts, for `describe.skipIf(!installed('haproxy', 'apt-get install haproxy'))`.
 * In CI nothing may be skipped, so it throws instead.
 */
export function installed(name, howToGetIt) {
  const problem = problemWith(name)
  if (!problem) return true
  const message = `${problem}\nGet it with: ${howToGetIt}`
  if (process.env.CI) throw new Error(message)
  process.stderr.write(`Skipping tests: ${message}\n`)
  return false
}

/** Why the tests cannot use a program, or the empty string if they can. */
export function problemWith(name) {
  const path = findProgram(name)
  if (!path) return `${name} is not installed.`
  const tried = oncePerRun(path, (folder) => writeFileSync(join(folder, 'problem'), tryOut(path)))
  return readFileSync(join(tried, 'problem'), 'utf8')
}

function tryOut(path) {
  // A server that fails half-way leaves its files behind. PostgreSQL runs as another user, who must reach them.
  const scratch = mkdtempSync(join(tmpdir(), 'lameduck-'))
  chmodSync(scratch, 0o755)
  const { status, error, stdout, stderr } = spawnSync(process.execPath, [TRIALS, path], {
    env: { ...process.env, TMPDIR: scratch },
    encoding: 'utf8',
    timeout: TRIAL_TIMEOUT_MS,
  })
  rmSync(scratch, { recursive: true, force: true, maxRetries: 5 })
  if (error) return `${path} did not start within ${TRIAL_TIMEOUT_MS / 1000} s (${error.message}).`
  if (status === 0) return ''
  const lines = (stdout || stderr).trim().split('\n').slice(-MAX_REASON_LINES)
  return [`${path} does not start:`, ...lines].join('\n  ')
}
