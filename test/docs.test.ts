import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { compile, type Snippet } from './docs/compile.js'
import { ROOT } from './support/service.js'

const read = (path) => readFileSync(join(ROOT, path), 'utf8')
const manual = readdirSync(join(ROOT, 'docs')).filter((name) => name.endsWith('.md'))
const pages = ['README.md', 'CONTRIBUTING.md', 'CHANGELOG.md', ...manual.map((name) => `docs/${name}`)]
const matches = (pattern) =>
  pages.flatMap((page) => [...read(page).matchAll(pattern)].map((match) => [page, ...match.slice(1)]))

test.for(matches(/<!-- (examples\/\S+) -->\s*```\w*\n(.*?)```/gs))('%s shows %s as it is', ([, example, code]) => {
  expect(code).toBe(read(example))
})

test('every link between pages leads somewhere', () => {
  const links = matches(/\]\((?!https?:|#)([^)#]+)/g)
  expect(links.length).toBeGreaterThan(0)
  expect(links.filter(([page, target]) => !existsSync(join(ROOT, dirname(page), target)))).toEqual([])
})

test('every link to a section names a heading of that page', () => {
  const anchor = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-')
  const anchors = (page) => [...read(page).matchAll(/^#+ (.+)/gm)].map(([, heading]) => anchor(heading))
  const links = matches(/\]\((?!https?:)([^)#]*)#([^)]+)/g)
  expect(links.length).toBeGreaterThan(0)
  const broken = links.filter(
    ([page, target, id]) => !anchors(target ? join(dirname(page), target) : page).includes(id),
  )
  expect(broken).toEqual([])
})

function snippetsOf(page): Snippet[] {
  const text = read(page)
  const blocks = text.matchAll(/(?<!<!-- examples\/\S+ -->\s*)```(js|javascript|ts|typescript)\n(.*?)```/gs)
  return [...blocks].map(({ 1: language, 2: code, index }) => ({
    page,
    line: text.slice(0, index).split('\n').length + 1,
    extension: language.startsWith('j') ? 'js' : 'ts',
    code,
  }))
}

test('all other code compiles strictly against the built package, and misuse does not', () => {
  const snippets = pages.flatMap(snippetsOf)
  expect(snippets.length).toBeGreaterThan(0)
  // A name that had decayed to `any` would let these pass.
  const misuses = [
    "import { httpServer } from 'lameduck'; httpServer(app)",
    "import { httpServer } from 'lameduck'; httpServer(pool)",
    "import { finiteStream } from 'lameduck'; finiteStream(server)",
    'life.onClose(() => pool.end())',
    "store.enqueue(pool, 'export')",
  ].map((code, index): Snippet => ({ page: 'misuse', line: index + 1, extension: 'js', code }))

  const errors = compile([...snippets, ...misuses])
  expect(errors.filter((error) => !error.startsWith('misuse.'))).toEqual([])
  expect(misuses.filter(({ line }) => !errors.some((error) => error.startsWith(`misuse.${line}.`)))).toEqual([])
})

test("the README's table lists every page", () => {
  expect(manual.filter((name) => !read('README.md').includes(`(docs/${name})`))).toEqual([])
})
