import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { openRepository } from '../../src/check/files/open.js'

/** Writes the files into a new folder, and returns its path. */
export function folderOf(t, files) {
  const root = mkdtempSync(join(tmpdir(), 'lameduck-check-'))
  t.onTestFinished(() => rmSync(root, { recursive: true, force: true }))
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true })
    writeFileSync(join(root, path), content)
  }
  return root
}

export function repositoryOf(t, files) {
  return openRepository({ cwd: folderOf(t, files) })
}
