<?php
// Applies a JSON list of changes from standard input, all in one process, through MediaWiki's own classes.

use MediaWiki\MediaWikiServices;

require_once getenv( 'MW_INSTALL_PATH' ) . '/maintenance/Maintenance.php';

class ApplyChanges extends Maintenance {
	public function execute() {
		$services = MediaWikiServices::getInstance();
		$user = User::newFromName( 'Admin' );
		StubGlobalUser::setUser( $user );
		$files = $services->getRepoGroup()->getLocalRepo();
		foreach ( json_decode( stream_get_contents( STDIN ) ) as $change ) {
			$title = Title::newFromTextThrow( $change->title );
			$page = $services->getWikiPageFactory()->newFromTitle( $title );
			$status = match ( $change->action ) {
				'upload' => $files->newFile( $title )
					->upload( $change->path, '', $change->text, 0, false, false, $user, [], false ),
				'edit' => $page->doUserEditContent( new WikitextContent( $change->text ), $user, '' ),
				'move' => $services->getMovePageFactory()
					->newMovePage( $title, Title::newFromTextThrow( $change->to ) )
					->move( $user, '', $change->redirect ),
				'delete' => $title->inNamespace( NS_FILE )
					? FileDeleteForm::doDelete( $title, $files->newFile( $title ), null, '', false, $user )
					: $page->doDeleteArticleReal( '', $user ),
			};
			if ( !$status->isOK() ) {
				$this->fatalError( "$change->action $change->title: $status" );
			}
			DeferredUpdates::doUpdates();
		}
	}
}

$maintClass = ApplyChanges::class;
require_once RUN_MAINTENANCE_IF_MAIN;
