import { spawnSync } from 'node:child_process'
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { basename, join } from 'node:path'
import { ROOT } from '../support/service.js'

export interface Snippet {
  page: string
  /** Where the code begins in its page. */
  line: number
  extension: 'js' | 'ts'
  code: string
}

const compilerOptions = {
  target: 'es2023',
  lib: ['es2023'],
  module: 'nodenext',
  moduleDetection: 'force',
  types: ['node'],
  strict: true,
  noUncheckedIndexedAccess: true,
  checkJs: true,
  experimentalDecorators: true,
  noEmit: true,
  skipLibCheck: true,
}

/** Compiles each snippet as a module of a project that has installed the built package. Gives tsc's errors. */
export function compile(snippets: Snippet[]): string[] {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-docs-'))
  const project = join(folder, 'project')
  try {
    mkdirSync(join(project, 'node_modules'), { recursive: true })
    symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'))
    symlinkSync(ROOT, join(project, 'node_modules/lameduck'))
    writeFileSync(join(project, 'package.json'), JSON.stringify({ type: 'module' }))
    writeFileSync(join(project, 'tsconfig.json'), JSON.stringify({ compilerOptions }))
    copyFileSync(join(ROOT, 'test/docs/reader.d.ts'), join(project, 'reader.d.ts'))
    for (const { page, line, extension, code } of snippets) {
      // The padding makes an error's line that of the page.
      writeFileSync(join(project, `${basename(page)}.${line}.${extension}`), '\n'.repeat(line - 1) + code)
    }
    const tsc = spawnSync(join(ROOT, 'node_modules/.bin/tsc'), ['--pretty', 'false'], {
      cwd: project,
      encoding: 'utf8',
    })
    if (tsc.status === 0) return []
    if (!tsc.stdout) throw new Error(`tsc did not run: ${tsc.error ?? tsc.stderr}`)
    return tsc.stdout.trim().split(/\n(?=\S)/)
  } finally {
    rmSync(folder, { recursive: true })
  }
}
