import { spawnSync } from 'node:child_process'
import { CannotRun } from '../errors.js'

let checked = false

/**
 * Wraps `command` so that it runs as PID 1 of a new namespace. That PID 1 is the only child of the wrapper, `unshare`.
 */
export function asPid1(command: readonly string[]): string[] {
  const asRoot = process.getuid?.() === 0 ? [] : ['--user', '--map-root-user']
  const flags = [...asRoot, '--pid', '--fork', '--mount-proc', '--kill-child', '--']
  if (!checked) {
    const trial = spawnSync('unshare', [...flags, 'true'], { encoding: 'utf8' })
    if (trial.status !== 0) {
      throw new CannotRun(
        '--pid1 needs the unshare command of Linux, and the right to create namespaces. Run as root, or drop the flag.',
        trial.stderr ?? '',
      )
    }
    checked = true
  }
  return ['unshare', ...flags, ...command]
}
