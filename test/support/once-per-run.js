// Each test file has a process of its own, so the files share costly results through a folder that lasts for one run.
import { createHash } from 'node:crypto'
import { chmodSync, existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

const POLL_MS = 50
const MAX_WAIT_MS = 180_000

/** Vitest calls this before the first test file. */
export function setup() {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-run-'))
  // PostgreSQL runs as another user, who must reach its files.
  chmodSync(folder, 0o755)
  process.env.TEST_RUN_FOLDER = folder
  return () => rmSync(folder, { recursive: true, force: true })
}

/**
 * Returns a folder that `fill(folder)` has filled. The first process to ask for a key fills it, and the others wait.
 * If `fill` throws, the next process tries in its turn.
 */
export function oncePerRun(key, fill) {
  const done = join(process.env.TEST_RUN_FOLDER, createHash('sha256').update(key).digest('hex').slice(0, 16))
  const filling = `${done}.filling`
  for (const deadline = Date.now() + MAX_WAIT_MS; !existsSync(done); ) {
    if (claim(filling)) {
      try {
        // Another process may have finished between the two looks.
        if (existsSync(done)) break
        fill(filling)
        renameSync(filling, done)
      } catch (error) {
        rmSync(filling, { recursive: true, force: true })
        throw error
      }
    } else if (Date.now() > deadline) throw new Error(`Another test file began ${key}, and never finished.`)
    else Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, POLL_MS)
  }
  return done
}

function claim(folder) {
  try {
    mkdirSync(folder)
    return true
  } catch (error) {
    if (error.code !== 'EEXIST') throw error
    return false
  }
}
