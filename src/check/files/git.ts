import { spawnSync } from 'node:child_process'
import { existsSync, realpathSync, statSync } from 'node:fs'
import { dirname, join, posix } from 'node:path'

/**
 * Lists the wanted files that Git tracks under `folder`, as paths from `root`. Links are left out. Returns undefined if
 * Git is missing, or refuses the checkout.
 */
export function trackedFiles(root: string, folder: string, isWanted: (path: string) => boolean): string[] | undefined {
  const realFolder = realpathSync(join(root, folder))
  // The file system monitor is turned off, because a checkout's configuration could name any program as the monitor.
  const args = ['-c', 'core.fsmonitor=false', 'ls-files', '-z', '--cached']
  const { status, stdout } = spawnSync('git', args, { cwd: realFolder, encoding: 'utf8', maxBuffer: Infinity })
  if (status !== 0) return undefined
  return stdout
    .split('\0')
    .filter((path) => isWanted(posix.join(folder, path)) && isPlainFile(join(realFolder, path)))
    .map((path) => posix.join(folder, path))
}

export function isInCheckout(folder: string): boolean {
  return existsSync(join(folder, '.git')) || (dirname(folder) !== folder && isInCheckout(dirname(folder)))
}

function isPlainFile(path: string): boolean {
  return existsSync(path) && realpathSync(path) === path && statSync(path).isFile()
}
