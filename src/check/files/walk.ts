import { existsSync, readdirSync, readFileSync, realpathSync } from 'node:fs'
import { join, posix } from 'node:path'
import ignore, { type Ignore } from 'ignore'
import type { Skipped } from '../result.js'
import { isInCheckout, trackedFiles } from './git.js'

const SKIPPED_FOLDERS = new Set(['.git', 'node_modules', '.terraform'])
const UNREADABLE_CODES = new Set(['EACCES', 'EPERM', 'ENOENT'])

type GitignoreRules = { folder: string; patterns: Ignore }[]

const GIT_FAILED =
  'Git did not run here, so no file that this .gitignore matches was read, although some may be committed. ' +
  'Install Git, and if the checkout belongs to another user, add it to safe.directory'

/**
 * Lists the files under `folder` in order, as paths from `root`. The walk obeys .gitignore as Git does, and follows no
 * link. `skipped` names each .gitignore that may hide committed files.
 */
export function walk(root: string, folder: string): { files: string[]; skipped: Skipped[] } {
  const files: string[] = []
  /** Maps each checkout, such as a submodule, to the .gitignore files that hide something in it. */
  const checkouts = new Map<string, Set<string>>()
  function visit(current: string, inherited: GitignoreRules, outerGitignores: Set<string>): void {
    const entries = readdirSync(join(root, current), { withFileTypes: true }).sort((a, b) => (a.name < b.name ? -1 : 1))
    const startsCheckout =
      current === folder ? isInCheckout(realpathSync(join(root, folder))) : entries.some(({ name }) => name === '.git')
    const gitignores = startsCheckout ? new Set<string>() : outerGitignores
    if (startsCheckout) checkouts.set(current, gitignores)
    const hasOwn = entries.some((entry) => entry.name === '.gitignore' && entry.isFile())
    // Rules that exclude this very folder were overruled, by a deeper .gitignore or by the user, who named it.
    const rules = inherited.filter((each) => !ignoredBy(`${current}/`, [each]))
    if (hasOwn) rules.push(rulesIn(root, current))
    for (const entry of entries) {
      const path = current === '.' ? entry.name : posix.join(current, entry.name)
      if (!entry.isFile() && (!entry.isDirectory() || SKIPPED_FOLDERS.has(entry.name))) continue
      const gitignore = ignoredBy(entry.isFile() ? path : `${path}/`, rules)
      if (gitignore) gitignores.add(gitignore)
      else if (entry.isFile()) files.push(path)
      else {
        try {
          visit(path, rules, gitignores)
        } catch (error) {
          // A folder is passed over if it belongs to another user, as a database's volume may, or if a build has just
          // removed it.
          if (!UNREADABLE_CODES.has((error as NodeJS.ErrnoException).code ?? '')) throw error
        }
      }
    }
  }
  visit(folder, rulesAbove(root, folder), new Set())
  const found = new Set(files)
  // A committed file is deployed whatever .gitignore says.
  const isMissed = (path: string) =>
    !found.has(path) &&
    !posix
      .relative(folder, path)
      .split('/')
      .some((name) => SKIPPED_FOLDERS.has(name))
  const listings = [...checkouts]
    .filter(([, gitignores]) => gitignores.size > 0)
    .map(([checkout, gitignores]) => ({ gitignores, tracked: trackedFiles(root, checkout, isMissed) }))
  return {
    files: [...files, ...listings.flatMap(({ tracked = [] }) => tracked)],
    skipped: listings
      .flatMap(({ gitignores, tracked }) => (tracked ? [] : [...gitignores]))
      .map((file) => ({ kind: 'unlisted', file, line: 1, reason: GIT_FAILED })),
  }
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

/** Returns the .gitignore that hides a path, if one does. The deepest file that has a matching pattern decides. */
function ignoredBy(path: string, rules: GitignoreRules): string | undefined {
  for (const { folder, patterns } of rules.toReversed()) {
    const { ignored, unignored } = patterns.test(path.slice(folder.length))
    if (ignored || unignored) return ignored ? `${folder}.gitignore` : undefined
  }
  return undefined
}
