# shellcheck shell=bash
# Prints the facts of the repository, then the line WORK, then the work that can be got at.
# It changes nothing, and does not refresh the index.
for dir in .git .git/worktrees/tree .git/modules/src/sub; do
    echo "$dir HEAD $(< $dir/HEAD)"
    git --git-dir=$dir --work-tree=. ls-files --format="$dir index %(objectmode) %(objectname) %(stage) %(path)"
    for name in index.lock rebase-{merge,apply} sequencer {MERGE,REVERT,CHERRY_PICK}_HEAD MERGE_AUTOSTASH; do
        if [ -e "$dir/$name" ]; then echo "$dir has $name"; fi
    done
done
git for-each-ref
git stash list --format='%gd %H'
files() { find . \( -name .git -o -path ./.kaiza -o -path ./docs \) -prune -o "$@"; }
files -printf 'file %p %M %l\n'
files -type f -exec sha256sum {} + | sed 's/^/file /'

echo WORK
autostashes=$(cat .git/{,worktrees/tree/}{rebase-*/autostash,MERGE_AUTOSTASH} 2>/dev/null)
history() {
    git rev-list --all --reflog "$@"
    git rev-list --objects --no-object-names --all --reflog --indexed-objects "$@" |
        git cat-file --batch | grep -aoE 'line-[0-9]+ *$' | tr -d ' '
}
# shellcheck disable=SC2086 # It is a list of ids.
history $autostashes
GIT_DIR=.git/modules/src/sub GIT_WORK_TREE=. history
files -type f -exec grep -haoE 'line-[0-9]+' {} +
true
