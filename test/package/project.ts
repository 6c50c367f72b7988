import { execFile, execFileSync } from 'node:child_process'
import { cpSync, symlinkSync } from 'node:fs'
import { cp, mkdir, mkdtemp, readdir, rm, symlink, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { dirname, join, relative } from 'node:path'
import { promisify } from 'node:util'
import { afterAll } from 'vitest'
import { ENTRIES } from '../../scripts/build/entries.js'
import { oncePerRun } from '../support/once-per-run.js'
import { installed } from '../support/programs.js'
import { neutralEnv, ROOT } from '../support/service.js'

const NOT_IN_A_CLONE = ['.git', '.tools', 'build', 'dist', 'node_modules']

/** What a service can import, besides the preload. */
export const SPECIFIERS = Object.keys(ENTRIES).map((name) => (name === 'index' ? 'lameduck' : `lameduck/${name}`))

export const OLDER_TOOLS = join(ROOT, '.tools/older-tools/node_modules')
export const hasOlderTool = (name: string) => installed(join(OLDER_TOOLS, name), '.ci/install-older-tools')

const scratch = await mkdtemp(join(tmpdir(), 'lameduck-package-'))
afterAll(() => rm(scratch, { recursive: true, force: true }))

/** Resolves to what the program printed. */
async function run(cwd: string, program: string, ...args: string[]): Promise<string> {
  const { stdout, stderr } = await promisify(execFile)(program, args, { cwd, env: neutralEnv() }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`)
  })
  return stdout + stderr
}

/** Packing rebuilds dist/, which other tests are using, so it runs in a copy. */
function pack(destination: string): void {
  const copy = join(scratch, 'copy')
  cpSync(ROOT, copy, { recursive: true, filter: (path) => !NOT_IN_A_CLONE.includes(relative(ROOT, path)) })
  symlinkSync(join(ROOT, 'node_modules'), join(copy, 'node_modules'))
  execFileSync('npm', ['pack', '--pack-destination', destination], { cwd: copy, env: neutralEnv(), stdio: 'pipe' })
}

async function writeFiles(folder: string, files: Record<string, string | object>) {
  for (const [path, content] of Object.entries({ 'package.json': { private: true }, ...files })) {
    await mkdir(dirname(join(folder, path)), { recursive: true })
    await writeFile(join(folder, path), typeof content === 'string' ? content : JSON.stringify(content))
  }
}

const packed = oncePerRun('the tarball', pack)
const tarball = join(packed, (await readdir(packed))[0])
const plainInstall = await installTarball()

/** Has npm install the tarball into a new project of these files, and resolves to its folder. */
export async function installTarball(files = {}): Promise<string> {
  const folder = await mkdtemp(join(scratch, 'install-'))
  await writeFiles(folder, files)
  // With no network and an empty cache, a dependency could not be installed.
  await run(
    folder,
    'npm',
    'install',
    '--offline',
    '--cache',
    join(scratch, 'cache'),
    '--no-audit',
    '--no-fund',
    tarball,
  )
  return folder
}

/**
 * A CommonJS project of these files, with a copy of what npm installed. With `peers`, the libraries that this
 * repository tests with can be imported too, from the folder above it.
 */
export async function newProject(files = {}, { peers = false } = {}) {
  const parent = await mkdtemp(join(scratch, 'project-'))
  const folder = join(parent, 'service')
  await cp(plainInstall, folder, { recursive: true, verbatimSymlinks: true })
  await writeFiles(folder, files)
  if (peers) await symlink(join(ROOT, 'node_modules'), join(parent, 'node_modules'))
  return {
    folder,
    path: (path: string) => join(folder, path),
    run: (program: string, ...args: string[]) => run(folder, program, ...args),
    node: (...args: string[]) => run(folder, process.execPath, '--no-warnings', ...args),
  }
}
