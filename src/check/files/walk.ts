import { spawnSync } from 'node:child_process'
import { existsSync, readdirSync, readFileSync, realpathSync, statSync } from 'node:fs'
import { join, posix } from 'node:path'
import ignore, { type Ignore } from 'ignore'

const SKIPPED_FOLDERS = new Set(['.git', 'node_modules', '.terraform'])
const UNREADABLE_CODES = new Set(['EACCES', 'EPERM', 'ENOENT'])

type GitignoreRules = { folder: string; patterns: Ignore }[]

/**
 * Lists the files under `folder` in order, as paths from `root`. The walk obeys .gitignore as Git does, and follows no
 * link.
 */
export function walk(root: string, folder: string): string[] {
  const files: string[] = []
  function visit(current: string, inherited: GitignoreRules): void {
    const entries = readdirSync(join(root, current), { withFileTypes: true }).sort((a, b) => (a.name < b.name ? -1 : 1))
    const hasOwn = entries.some((entry) => entry.name === '.gitignore' && entry.isFile())
    // Rules that exclude this very folder were overruled, by a deeper .gitignore or by the user, who named it.
    const rules = inherited.filter((each) => !isIgnored(`${current}/`, [each]))
    if (hasOwn) rules.push(rulesIn(root, current))
    for (const entry of entries) {
      const path = current === '.' ? entry.name : posix.join(current, entry.name)
      if (entry.isFile() && !isIgnored(path, rules)) files.push(path)
      else if (entry.isDirectory() && !SKIPPED_FOLDERS.has(entry.name) && !isIgnored(`${path}/`, rules)) {
        try {
          visit(path, rules)
        } catch (error) {
          // A folder is passed over if it belongs to another user, as a database's volume may, or if a build has just
          // removed it.
          if (!UNREADABLE_CODES.has((error as NodeJS.ErrnoException).code ?? '')) throw error
        }
      }
    }
  }
  visit(folder, rulesAbove(root, folder))
  return [...new Set([...files, ...trackedButIgnored(root, folder)])]
}

/**
 * Lists the committed files that .gitignore matches, since they are deployed all the same. Outside a Git checkout the
 * list is empty.
 */
function trackedButIgnored(root: string, folder: string): string[] {
  // The file system monitor is turned off, because a checkout's configuration could name any program as the monitor.
  const args = ['-c', 'core.fsmonitor=false', 'ls-files', '-z', '--cached', '--ignored', '--exclude-standard']
  const { stdout } = spawnSync('git', args, { cwd: join(root, folder), encoding: 'utf8', maxBuffer: Infinity })
  const realFolder = realpathSync(join(root, folder))
  return (stdout ?? '')
    .split('\0')
    .filter((path) => !path.split('/').some((name) => SKIPPED_FOLDERS.has(name)) && isPlainFile(join(realFolder, path)))
    .map((path) => posix.join(folder, path))
}

function isPlainFile(path: string): boolean {
  return existsSync(path) && realpathSync(path) === path && statSync(path).isFile()
}

function rulesAbove(root: string, folder: string): GitignoreRules {
  if (folder === '.') return []
  const parent = posix.dirname(folder)
  return [...rulesAbove(root, parent), ...(existsSync(join(root, parent, '.gitignore')) ? [rulesIn(root, parent)] : [])]
}

function rulesIn(root: string, folder: string): GitignoreRules[number] {
  const patterns = ignore({ ignorecase: false, allowRelativePaths: true }).add(
    readFileSync(join(root, folder, '.gitignore'), 'utf8'),
  )
  return { folder: folder === '.' ? '' : `${folder}/`, patterns }
}

/** The deepest .gitignore that has a matching pattern decides. */
function isIgnored(path: string, rules: GitignoreRules): boolean {
  for (const { folder, patterns } of rules.toReversed()) {
    const { ignored, unignored } = patterns.test(path.slice(folder.length))
    if (ignored || unignored) return ignored
  }
  return false
}
