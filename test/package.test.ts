import { execFile } from 'node:child_process'
import { cp, mkdir, mkdtemp, readdir, rm, symlink, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, relative } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { afterAll, beforeAll, describe, test } from 'vitest'

const ROOT = fileURLToPath(new URL('..', import.meta.url))
const NOT_IN_A_CLONE = ['.git', '.tools', 'dist', 'node_modules']

let scratch: string
let project: string

async function run(cwd: string, program: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(program, args, { cwd })).stdout
}

beforeAll(async () => {
  scratch = await mkdtemp(join(tmpdir(), 'lameduck-package-'))
  project = join(scratch, 'project')
  await mkdir(project)

  // Packing deletes dist/, which other tests are using, so it runs in a copy.
  const copy = join(scratch, 'copy')
  await cp(ROOT, copy, { recursive: true, filter: (path) => !NOT_IN_A_CLONE.includes(relative(ROOT, path)) })
  await symlink(join(ROOT, 'node_modules'), join(copy, 'node_modules'))
  await run(copy, 'npm', 'pack', '--pack-destination', project)
  const [tarball] = await readdir(project)

  await writeFile(join(project, 'package.json'), JSON.stringify({ private: true, type: 'module' }))
  await run(project, 'npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', `./${tarball}`)
  await cp(join(ROOT, 'examples/lameduck-server.js'), join(project, 'server.js'))
}, 120_000)

afterAll(() => rm(scratch, { recursive: true, force: true }))

describe.concurrent('the tarball, installed into an empty project,', () => {
  test.for([
    ['import', 'module', "import { createLifecycle, httpServer } from 'lameduck'"],
    ['require()', 'commonjs', "const { createLifecycle, httpServer } = require('lameduck')"],
  ])('loads through %s', async ([, type, load], { expect }) => {
    const script = `${load}; console.log(typeof createLifecycle, typeof httpServer)`
    expect(await run(project, process.execPath, `--input-type=${type}`, '-e', script)).toBe('function function\n')
  })

  test('runs lameduck drill -- node server.js', async ({ expect }) => {
    const command = join(project, 'node_modules/.bin/lameduck')
    expect(await run(project, command, 'drill', '--', 'node', 'server.js')).toMatch(/PASS: none of [1-9]\d+ requests/)
  })
})
